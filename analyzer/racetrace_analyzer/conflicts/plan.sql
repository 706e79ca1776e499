-- Each block's shared memory and each launch's allocations, with the size and extent of their accesses.
SELECT space, launch, CASE WHEN space = space_code('shared') THEN block ELSE allocation END AS part,
       count(*) AS rows, sum(bit_count(mask::BIGINT))::BIGINT AS lanes,
       may_race(bit_or(traits), space = space_code('shared')) AS suspect,
       min(base) AS low, max(base) AS high, max(epoch) AS last_epoch
FROM stored.accesses JOIN site_facts USING (site)
GROUP BY space, launch, part
ORDER BY space, launch, part
