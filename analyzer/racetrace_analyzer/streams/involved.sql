CREATE OR REPLACE TEMP TABLE involved AS
SELECT DISTINCT launch, cluster_of(launch, block) AS cluster
FROM (SELECT launch, block FROM stored.syncs UNION ALL SELECT launch, block FROM stored.accesses) SEMI JOIN replayed USING (launch)
