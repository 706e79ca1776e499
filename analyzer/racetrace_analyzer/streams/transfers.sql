-- What each copy and memset touches. To allocate or free stream-ordered memory counts as a write to all of its bytes.
WITH sides AS (
    SELECT call, process, true AS writes, target AS low, bytes, coalesce(rows, 1) AS rows, coalesce(target_pitch, 0) AS pitch
    FROM stored.host_calls
    WHERE kind IN ('copy', 'set', 'allocate', 'free') AND target IS NOT NULL
      AND (stream IS NOT NULL OR kind = 'free' AND allocation IN (
          SELECT allocation FROM stored.host_calls WHERE kind = 'allocate' AND stream IS NOT NULL))
    UNION ALL
    SELECT call, process, false, source, bytes, coalesce(rows, 1), coalesce(source_pitch, 0)
    FROM stored.host_calls WHERE kind = 'copy' AND source IS NOT NULL
),
born AS (
    SELECT allocation, address, address + a.bytes AS end_address, coalesce(since, -1) AS since, process AS owner
    FROM stored.allocations a
    LEFT JOIN (SELECT allocation, min(call) AS since, min(process) AS process FROM stored.host_calls WHERE kind = 'allocate' GROUP BY ALL)
    USING (allocation)
    WHERE launch IS NULL
),
-- An address may be used again, so it means the process's latest allocation that held it.
homes AS (
    SELECT process, low, since, max(allocation) AS allocation
    FROM (SELECT DISTINCT process, low FROM sides) JOIN born ON low >= address AND low < end_address
    WHERE coalesce(owner = process, true) GROUP BY ALL
)
SELECT call, allocation, writes, low, bytes, rows, pitch
FROM (SELECT *, call AS since FROM sides) ASOF JOIN homes USING (process, low, since)
