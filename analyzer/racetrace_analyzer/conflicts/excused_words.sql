-- The same columns as excused.sql, for a trace that knows less: every strong access to a word that some load polls.
-- A shared address stands for its variable in every block of the launch.
WITH lanes AS MATERIALIZED (
    SELECT *, base + lane_value(offsets, mask, lane) AS address, CASE WHEN space = space_code('global') THEN -1 ELSE launch END AS realm
    FROM (SELECT DISTINCT launch, space, domain_owner(launch, space, block) AS owner, site, base, pattern, mask, polls
          FROM stored.accesses JOIN {site_facts} USING (site) WHERE strong AND pattern >= 0)
    JOIN stored.patterns USING (pattern), range(32) lanes(lane)
    WHERE has_lane(mask, lane)
)
SELECT launch, space, owner, site, base, pattern, mask, bit_or(1::BIGINT << lane) AS lanes
FROM lanes SEMI JOIN (FROM lanes WHERE polls) USING (realm, address)
GROUP BY ALL
