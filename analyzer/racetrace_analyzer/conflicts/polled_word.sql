-- Whether some load polls this word of global memory.
SELECT count(*) > 0
FROM (SELECT DISTINCT base, pattern FROM stored.accesses JOIN {site_facts} USING (site) WHERE polls AND space = space_code('global'))
JOIN stored.patterns USING (pattern)
WHERE list_contains(offsets, $address - base)
