-- The launch's clusters, or with $samples only the first of each signature.
CREATE OR REPLACE TEMP TABLE involved AS
SELECT launch, min(cluster) AS cluster
FROM (SELECT DISTINCT launch, cluster_of(launch, block) AS cluster FROM stored.syncs WHERE launch = $first_launch)
LEFT JOIN twins USING (launch, cluster)
GROUP BY launch, signature, CASE WHEN signature IS NULL OR NOT $samples THEN cluster END
