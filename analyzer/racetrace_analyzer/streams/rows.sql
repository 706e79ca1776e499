-- A row is early if its launch overlaps another, and neither its own lanes nor a block barrier plainly follow a wait.
SELECT a.*, class, bytes, writes, noncoherent,
       launch IN (SELECT launch FROM stored.host_calls WHERE len("overlaps") > 0 AND launch IS NOT NULL)
       AND NOT coalesce(seq > since AND mask & ~lanes = 0, false) AND NOT coalesce(epoch > block_epoch, false) AS early
FROM (FROM stored.accesses WHERE space = space_code('global') UNION ALL BY NAME FROM stored.constant_reads) a
JOIN {classes} USING (site)
LEFT JOIN {grid_waits} USING (launch, block, warp)
LEFT JOIN (SELECT launch, block, min(first_epoch) AS block_epoch FROM {grid_waits} GROUP BY ALL) USING (launch, block)
