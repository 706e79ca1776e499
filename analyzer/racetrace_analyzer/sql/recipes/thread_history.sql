-- All that one thread did, in order
-- FROM thread_history(0, in_launch := 0, in_block := 0)
CREATE MACRO IF NOT EXISTS thread_history(of_thread, in_launch := 0, in_block := 0) AS TABLE
WITH events AS (
    SELECT seq, launch, block, warp, mask, epoch, op AS what, space, file, line,
           base + CASE WHEN lengths IS NULL THEN lane_value(offsets, mask, of_thread % 32) ELSE 0 END AS address
    FROM accesses JOIN patterns USING (pattern)
    UNION ALL
    SELECT seq, launch, block, warp, mask, epoch, kind, NULL, file, line, CASE WHEN kind LIKE 'mbarrier%' THEN object END
    FROM syncs
)
SELECT seq, epoch, what, space, address, file, line
FROM events WHERE launch = in_launch AND block = in_block AND warp = of_thread // 32 AND has_lane(mask, of_thread % 32)
ORDER BY seq, what;
