-- For each site, the threads that exit with their last bulk store incomplete, and whether they had waited for its reads.
WITH events AS MATERIALIZED (
    FROM stored.syncs SEMI JOIN (FROM stored.sites WHERE engine = 'bulk_group') USING (site)
),
stores AS (
    SELECT launch, block, warp, mask AS lanes, max(seq) AS issued, arg_max(site, seq) AS store
    FROM events WHERE kind = sync_code('issue') GROUP BY ALL
),
later AS (
    SELECT s.*, kind = sync_code('group_wait')
                AND count < count(*) FILTER (kind = sync_code('group_commit')) OVER (PARTITION BY issued ORDER BY seq) AS covers,
           object != 0 AS only_reads
    FROM stores s LEFT JOIN events e
    ON (s.launch, s.block, s.warp) = (e.launch, e.block, e.warp) AND seq > issued AND mask & lanes != 0
),
unawaited AS (
    SELECT launch, block, warp, lanes, issued, store, coalesce(bool_or(covers), false) AS read_awaited
    FROM later GROUP BY ALL HAVING NOT coalesce(bool_or(covers AND NOT only_reads), false)
)
SELECT store, launch, read_awaited, count(*), min([issued, block, warp, lowest_lane(lanes)])
FROM unawaited GROUP BY ALL ORDER BY ALL
