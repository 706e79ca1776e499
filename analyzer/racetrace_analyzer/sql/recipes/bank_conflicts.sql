-- The lines whose shared accesses meet on a bank: the worst conflict, and the passes that conflicts add
-- FROM bank_conflicts()
CREATE MACRO IF NOT EXISTS bank_conflicts() AS TABLE
WITH shapes AS MATERIALIZED (
    SELECT file, line, bytes, mask, pattern, base % 128 AS skew, count(*) AS times
    FROM accesses WHERE space = 'shared' AND pattern >= 0 GROUP BY ALL
),
-- A warp is served 128 bytes at a time: by halves for 8-byte accesses, and by quarters for 16-byte ones.
words AS (
    SELECT DISTINCT shapes.*, lane * greatest(bytes, 4) // 128 AS part, (skew + lane_value(offsets, mask, lane)) // 4 AS word
    FROM shapes JOIN patterns USING (pattern), range(32) lanes(lane) WHERE has_lane(mask, lane)
),
banks AS (SELECT * EXCLUDE (word), word % 32 AS bank, count(*) AS depth FROM words GROUP BY ALL),
parts AS (SELECT * EXCLUDE (bank, depth), max(depth) AS ways FROM banks GROUP BY ALL)
SELECT sum((ways - 1) * times)::BIGINT AS extra_passes, max(ways) AS ways, file, line
FROM parts GROUP BY file, line HAVING max(ways) > 1
ORDER BY ALL DESC;
