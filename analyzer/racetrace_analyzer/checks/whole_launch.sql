CREATE OR REPLACE TEMP TABLE involved AS
SELECT DISTINCT launch, cluster_of(launch, block) AS cluster FROM stored.syncs WHERE launch = $first_launch
