-- The launches that have an mbarrier or a cluster.
SELECT DISTINCT launch FROM stored.syncs WHERE kind IN (sync_code('mbarrier_init'), sync_code('exit')) ORDER BY launch
