-- The candidates, one domain after another, with the lanes whose loaded value went nowhere, and those that poll.
SELECT seq, warp_key(launch, block, warp) AS warp, epoch, site, c.mask, base, pattern, unchanged,
       coalesce(u.mask, 0) AS unused, coalesce(e.lanes, 0) AS excused, owner, part, cluster_of(launch, block) AS cluster
FROM candidates c JOIN site_facts USING (site)
LEFT JOIN (FROM excused WHERE launch BETWEEN $first_launch AND $last_launch) e
USING (launch, space, owner, site, base, pattern, mask)
LEFT JOIN (FROM stored.unused_loads WHERE launch BETWEEN $first_launch AND $last_launch) u
USING (launch, block, warp, instruction)
ORDER BY launch, owner, part, seq
