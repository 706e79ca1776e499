-- The strong writes that may carry a release: those from their warp's first releasing operation on.
WITH rows AS NOT MATERIALIZED (
    SELECT a.*, strong, writes, releases FROM stored.accesses a JOIN {site_facts} USING (site)
    WHERE launch BETWEEN $first_launch AND $last_launch AND ordinary AND pattern >= 0
),
-- A thread can pass on another's fence.sc only once its cluster has fenced or acquired.
relaying_clusters AS (
    SELECT launch, cluster_of(launch, block) AS cluster, min(seq) AS since
    FROM (SELECT launch, block, seq, site FROM stored.syncs WHERE kind = sync_code('fence')
          UNION ALL
          SELECT launch, block, seq, site FROM stored.accesses)
    SEMI JOIN (FROM stored.sites WHERE semantics IN ('acquire', 'acq_rel', 'sc')) USING (site)
    WHERE $fences_ordered AND launch BETWEEN $first_launch AND $last_launch
    GROUP BY ALL
),
releasers AS (
    SELECT launch, block, warp, min(seq) AS since
    FROM (SELECT launch, block, warp, seq FROM rows WHERE releases OR ($all_release AND strong)
          UNION ALL
          SELECT launch, block, warp, seq FROM stored.syncs JOIN {site_facts} USING (site)
          WHERE launch BETWEEN $first_launch AND $last_launch AND releases AND kind IN (sync_code('fence'), sync_code('proxy_fence'))
          UNION ALL
          SELECT r.launch, block, warp, since FROM rows r JOIN relaying_clusters c
          ON r.launch = c.launch AND cluster_of(r.launch, block) = cluster WHERE strong AND writes)
    GROUP BY ALL
)
FROM rows JOIN releasers USING (launch, block, warp) WHERE strong AND writes AND seq >= since
