-- The lanes of polling loads whose pairs draw no warning for being volatile: those on a word that is not contended.
WITH contended AS (
    SELECT launch, space, owner, address FROM {claims} GROUP BY ALL
    HAVING bool_or(first_thread < last_thread) OR (bool_or(awaits IS NULL) AND min(first_thread) < max(last_thread))
),
shapes AS MATERIALIZED (
    SELECT DISTINCT launch, space, domain_owner(launch, space, block) AS owner, site, base, pattern, mask
    FROM stored.accesses JOIN {site_facts} USING (site) WHERE polls
),
barred AS (
    SELECT launch, space, owner, site, base, pattern, mask, bit_or(1::BIGINT << lane) AS lanes
    FROM (SELECT *, base + lane_value(offsets, mask, lane) AS address
          FROM shapes SEMI JOIN contended USING (launch, space, owner) JOIN stored.patterns USING (pattern), range(32) lanes(lane)
          WHERE has_lane(mask, lane))
    SEMI JOIN contended USING (launch, space, owner, address)
    GROUP BY ALL
)
SELECT shapes.*, shapes.mask::BIGINT & ~coalesce(lanes, 0) AS lanes
FROM shapes LEFT JOIN barred USING (launch, space, owner, site, base, pattern, mask)
