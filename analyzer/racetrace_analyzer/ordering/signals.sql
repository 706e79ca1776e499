-- Each lane's access to a sector that may carry a release: one that a warp wrote strongly after a releasing operation.
WITH rows AS NOT MATERIALIZED (
    SELECT a.*, f.strong, f.writes, memory_key(launch, space, block, launches_meet := $launches_meet) AS memory
    FROM stored.accesses a JOIN {site_facts} f USING (site)
    WHERE launch BETWEEN $first_launch AND $last_launch AND launch IN (SELECT launch FROM {involved}) AND ordinary AND pattern >= 0
),
sectors AS MATERIALIZED (
    SELECT DISTINCT memory, allocation, (base + unnest(offsets)) >> 5 AS sector
    FROM (SELECT DISTINCT memory_key(launch, space, block, launches_meet := $launches_meet) AS memory, allocation, base, pattern
          FROM {releasing_writes} SEMI JOIN {involved} USING (launch))
    JOIN stored.patterns USING (pattern)
),
lanes AS (
    SELECT seq, launch, block, warp, epoch, site, writes, memory, lane, base + lane_value(offsets, mask, lane) AS address
    FROM rows
    JOIN (SELECT memory, allocation, max(sector) AS last FROM sectors GROUP BY ALL) USING (memory, allocation)
    JOIN stored.patterns USING (pattern), range(32) lanes(lane)
    WHERE (strong OR writes) AND base >> 5 <= last AND has_lane(mask, lane)
),
versioned AS (
    SELECT *, sum(writes::INTEGER) OVER (PARTITION BY memory, address >> 5 ORDER BY seq, lane) AS version
    FROM lanes SEMI JOIN sectors ON lanes.memory = sectors.memory AND address >> 5 = sector
)
-- A spinning thread learns nothing from reading the same write again.
SELECT min(seq) AS seq, launch, block, warp, min(epoch) AS epoch, site, memory, lane, address
FROM versioned WHERE version > 0
GROUP BY launch, block, warp, site, memory, lane, address, version
