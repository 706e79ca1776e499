-- Clusters with one signature made the same synchronisation and the same shared and tensor accesses in the same order.
-- Nothing else can order those accesses, unless the launch has an ordinary strong access to global memory.
WITH alone AS (
    SELECT launch FROM stored.launches WHERE has_engines(launch)
    EXCEPT SELECT launch FROM stored.accesses JOIN {site_facts} USING (site) WHERE space = space_code('global') AND strong AND ordinary
),
events AS MATERIALIZED (
    SELECT *, cluster_of(launch, block) AS cluster, min(seq) OVER (PARTITION BY launch, cluster_of(launch, block)) AS first
    FROM (SELECT seq, launch, block, warp, site, mask, kind, object, phase, count, operand FROM stored.syncs
          UNION ALL
          SELECT seq, launch, block, warp, site, mask, -1, base, pattern, space, 0 FROM stored.accesses WHERE space != space_code('global'))
    SEMI JOIN alone USING (launch)
)
SELECT launch, cluster,
       sum(hash(hash(hash(hash(seq - first, kind), site::BIGINT * 512 + rank_of(launch, block) * 32 + warp, mask), object), phase,
                hash(count, CASE WHEN kind = sync_code('mbarrier_complete') THEN operand - 16 * first ELSE operand END))) AS signature
FROM events GROUP BY launch, cluster
