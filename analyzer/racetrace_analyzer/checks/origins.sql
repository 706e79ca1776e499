-- One block's loads, latest first.
SELECT seq, warp, site, instruction, mask, base, pattern, space = space_code('constant') AS constant,
       memory_key(launch, space, block) AS memory
FROM (FROM stored.accesses UNION ALL BY NAME FROM stored.constant_reads)
JOIN (FROM stored.sites WHERE op IN ('read', 'atomic')) USING (site)
WHERE launch = $launch AND block = $block
ORDER BY seq DESC
