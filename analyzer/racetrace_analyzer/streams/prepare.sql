-- Sites that differ in nothing that a race between launches depends on are searched as one: their lowest.
CREATE OR REPLACE TEMP TABLE classes AS
SELECT site, bytes, op != 'read' AS writes, coalesce(noncoherent, false) AS noncoherent,
       min(site) OVER (PARTITION BY file, line, stack, op, scope, semantics, element_bytes,
                                    polls, noncoherent, unread, literal, seeds) AS class
FROM stored.sites;

CREATE OR REPLACE TEMP TABLE grid_waits AS
SELECT launch, block, warp, min(seq) AS since, arg_min(mask, seq) AS lanes, min(epoch) AS first_epoch
FROM stored.syncs WHERE kind = sync_code('grid_wait') GROUP BY ALL;

-- A row is early if its launch overlaps another, and neither its own lanes nor a block barrier plainly follow a wait.
CREATE OR REPLACE TEMP VIEW stream_rows AS
SELECT a.*, class, bytes, writes, noncoherent,
       launch IN (SELECT launch FROM stored.host_calls WHERE len("overlaps") > 0 AND launch IS NOT NULL)
       AND NOT coalesce(seq > since AND mask & ~lanes = 0, false) AND NOT coalesce(epoch > block_epoch, false) AS early
FROM (FROM stored.accesses WHERE space = space_code('global') UNION ALL BY NAME FROM stored.constant_reads) a
JOIN classes USING (site)
LEFT JOIN grid_waits USING (launch, block, warp)
LEFT JOIN (SELECT launch, block, min(first_epoch) AS block_epoch FROM grid_waits GROUP BY ALL) USING (launch, block);

-- What each copy and memset touches. To allocate or free stream-ordered memory counts as a write to all of its bytes.
CREATE OR REPLACE TEMP TABLE transfers AS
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
