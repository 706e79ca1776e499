-- The range of addresses that each launch, copy and memset read and wrote, in each allocation.
WITH transfers AS (
    SELECT call, name, true AS writes, target AS low, target + target_pitch * (rows - 1) + bytes AS high
    FROM stored.host_calls WHERE kind IN ('copy', 'set') AND target IS NOT NULL
    UNION ALL
    SELECT call, name, false, source, source + source_pitch * (rows - 1) + bytes
    FROM stored.host_calls WHERE kind = 'copy' AND source IS NOT NULL
),
kernels AS (
    SELECT launch, allocation, writes, min(base) AS low, max(base + reach + bytes) AS high
    FROM stored.accesses JOIN site_facts USING (site)
    JOIN (SELECT pattern, list_max(offsets) + coalesce(lengths[-1], 0) AS reach FROM stored.patterns) USING (pattern)
    WHERE space = space_code('global') GROUP BY ALL
)
SELECT call, name, allocation, writes, low, high
FROM transfers ASOF JOIN (SELECT allocation, address FROM stored.allocations WHERE launch IS NULL) ON low >= address
UNION ALL
SELECT call, 'kernel ' || kernel, kernels.allocation, writes, low, high
FROM kernels JOIN stored.host_calls USING (launch) JOIN stored.launches USING (launch)
ORDER BY call
