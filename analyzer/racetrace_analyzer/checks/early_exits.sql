-- Block-wide barriers that completed without some threads, because those had exited.
WITH rounds AS (
    SELECT launch, arg_min([site, launch, block, warp, mask, seq], seq) AS example, sum(lane_count(mask)) AS present
    FROM stored.syncs WHERE kind IN (sync_code('barrier_sync'), sync_code('barrier_arrive'))
    GROUP BY launch, block, object, phase HAVING min(count) = 0
)
SELECT min(example), max(block_x * block_y * block_z - present)::BIGINT
FROM rounds JOIN stored.launches USING (launch)
WHERE present < block_x * block_y * block_z
GROUP BY example[1]
ORDER BY example[1]
