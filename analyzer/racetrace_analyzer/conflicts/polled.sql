-- The addresses that some load polls. A shared address stands for its variable in every block of the launch.
SELECT DISTINCT (base + unnest(offsets)) + CASE WHEN space = space_code('shared') THEN -((launch::BIGINT + 1) << 32) ELSE 0 END AS key
FROM (SELECT DISTINCT launch, space, base, pattern FROM stored.accesses JOIN site_facts USING (site) WHERE polls)
JOIN stored.patterns USING (pattern)
ORDER BY key
