-- The lines whose global accesses touch more 32-byte sectors than their bytes need
-- FROM uncoalesced() WHERE op = 'read'
CREATE MACRO IF NOT EXISTS uncoalesced() AS TABLE
WITH shapes AS (
    SELECT file, line, op, bytes, pattern, base % 32 AS skew, count(*) AS times
    FROM accesses WHERE space = 'global' AND pattern >= 0 GROUP BY ALL
),
costs AS (
    SELECT file, line, op, times, list_unique(list_transform(offsets, lambda o: (skew + o) // 32)) AS touched,
           (list_unique(offsets) * bytes + 31) // 32 AS least
    FROM shapes JOIN patterns USING (pattern)
)
SELECT sum(touched * times)::BIGINT AS sectors, sum(least * times)::BIGINT AS needed, op, file, line
FROM costs GROUP BY op, file, line HAVING sectors > needed
ORDER BY sectors - needed DESC, file, line, op;
