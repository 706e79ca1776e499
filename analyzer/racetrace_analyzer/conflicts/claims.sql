-- The words that a thread polls and then changes with a store, although no atomic has picked it to do so.
-- Two threads that do this after waiting for the same thing can both get through.
WITH rows AS NOT MATERIALIZED (
    SELECT a.*, op, awaits, unread, op = 'read' AND polls AS looks, op = 'write' AND unchanged != mask AS changes
    FROM stored.accesses a JOIN stored.sites USING (site) WHERE scope > 0 AND engine = 'thread' AND pattern >= 0
),
warps AS MATERIALIZED (
    SELECT launch, block, warp, allocation FROM rows GROUP BY ALL HAVING bool_or(looks) AND bool_or(changes)
),
lanes AS MATERIALIZED (
    SELECT seq, launch, block, warp, lane, space, looks, awaits, base + lane_value(offsets, mask, lane) AS address
    FROM rows SEMI JOIN warps USING (launch, block, warp, allocation) JOIN stored.patterns USING (pattern), range(32) lanes(lane)
    WHERE has_lane(mask, lane) AND (looks OR (changes AND NOT has_lane(unchanged, lane)))
),
atomics AS (
    SELECT launch, block, warp, seq, seq AS picked FROM rows SEMI JOIN warps USING (launch, block, warp)
    WHERE op = 'atomic' AND NOT coalesce(unread, false)
),
stores AS (
    SELECT launch, space, domain_owner(launch, space, block) AS owner, address, awaits,
           block::BIGINT * 1024 + warp::INTEGER * 32 + lane AS thread
    FROM (SELECT * EXCLUDE (awaits) FROM lanes WHERE NOT looks)
    ASOF JOIN (SELECT *, seq AS polled FROM lanes WHERE looks) USING (launch, block, warp, lane, space, address, seq)
    ASOF LEFT JOIN atomics USING (launch, block, warp, seq)
    WHERE coalesce(picked < polled, true) AND awaits IS DISTINCT FROM $turn
)
SELECT launch, space, owner, address, awaits, min(thread) AS first_thread, max(thread) AS last_thread
FROM stores GROUP BY ALL
