-- The launch's clusters, or with $samples only the first of each signature.
SELECT launch, min(cluster) AS cluster
FROM (SELECT DISTINCT launch, cluster_of(launch, block) AS cluster FROM stored.syncs WHERE launch = $launch)
LEFT JOIN {alike_clusters} USING (launch, cluster)
GROUP BY launch, signature, CASE WHEN signature IS NULL OR NOT $samples THEN cluster END
