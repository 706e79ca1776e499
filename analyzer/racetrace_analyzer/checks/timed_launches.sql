-- The launches that have an mbarrier or a cluster, or a named barrier whose rounds are not all waited for by the same warps.
-- Where a warp did arrive twice in one round, that fault is the finding.
SELECT launch FROM stored.syncs WHERE kind IN (sync_code('mbarrier_init'), sync_code('cluster_arrive'), sync_code('exit'))
UNION
SELECT launch
FROM (SELECT launch, block, object, phase, bit_or(1::BIGINT << warp) AS warps, bool_or(kind = sync_code('barrier_arrive')) AS passes,
             max(count) AS count
      FROM stored.syncs WHERE kind IN (sync_code('block_sync'), sync_code('barrier_sync'), sync_code('barrier_arrive'))
        AND launch IN (SELECT launch FROM stored.syncs WHERE count > 0 AND kind IN (sync_code('barrier_sync'), sync_code('barrier_arrive')))
      GROUP BY ALL)
WHERE launch NOT IN (SELECT launch FROM stored.faults WHERE kind = fault_code('bad_barrier'))
GROUP BY launch, block, object HAVING count(*) > 1 AND max(count) > 0 AND (bool_or(passes) OR min(warps) != max(warps))
ORDER BY launch
