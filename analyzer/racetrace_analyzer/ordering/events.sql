-- The events that can order the accesses of the clusters in `involved`. Block-wide barriers are already in the epoch
-- column, so they, fences and shuffles matter only where there is a release, an acquire or an engine.
-- For execution order, every event that makes a thread wait matters.
WITH signalling AS (
    SELECT launch, cluster_of(launch, block) AS cluster FROM {signals}
    UNION SELECT launch, cluster FROM {involved} WHERE has_engines(launch)
),
events AS NOT MATERIALIZED (
    SELECT *, cluster_of(launch, block) AS cluster, sync_name(kind) AS name
    FROM stored.syncs WHERE launch BETWEEN $first_launch AND $last_launch
),
engine_accesses AS NOT MATERIALIZED (
    SELECT a.*, cluster_of(launch, block) AS cluster, pipelined, bytes
    FROM stored.accesses a JOIN {site_facts} USING (site)
    WHERE $engines AND launch BETWEEN $first_launch AND $last_launch
),
shared_accesses AS NOT MATERIALIZED (
    SELECT *, base & 16777215 AS start FROM engine_accesses SEMI JOIN {involved} USING (launch, cluster)
    WHERE $execution AND space = space_code('shared')
),
on_mbarriers AS (
    SELECT DISTINCT launch, start, pattern, bytes, nth, mbarrier
    FROM (SELECT launch, start, pattern, bytes, start + unnest(offsets) AS low, coalesce(unnest(lengths), bytes) AS length,
                 CASE WHEN pattern < 0 THEN 1 ELSE generate_subscripts(offsets, 1) END AS nth
          FROM (SELECT DISTINCT launch, start, pattern, bytes FROM shared_accesses) JOIN stored.patterns USING (pattern))
    JOIN (SELECT DISTINCT launch, object & 16777215 AS mbarrier FROM events WHERE kind = sync_code('mbarrier_init')) USING (launch)
    WHERE low < mbarrier + 8 AND mbarrier < low + length
)
SELECT seq, kind, warp_key(launch, block, warp) AS key, mask, epoch, site, target, phase, number, operand, sources
FROM (
    SELECT seq, -1 AS kind, launch, block, warp, 1::BIGINT << lane AS mask, epoch, site,
           address AS target, 0 AS phase, 0 AS number, memory AS operand, NULL::BIGINT[] AS sources
    FROM {signals}
    UNION ALL
    -- `number` marks the last arrival of a round.
    SELECT seq, kind, launch, block, warp, mask, epoch, site, object, phase,
           (seq = max(seq) OVER (PARTITION BY launch, block, object, phase))::INTEGER, 0, NULL
    FROM events SEMI JOIN (FROM signalling UNION FROM {involved}) USING (launch, cluster)
    WHERE kind IN (sync_code('barrier_sync'), sync_code('barrier_arrive')) OR ($execution AND kind = sync_code('block_sync'))
    UNION ALL
    SELECT seq, kind, launch, block, warp, mask, epoch, site, object, 0, 0, 0, NULL
    FROM events SEMI JOIN (FROM signalling UNION FROM {involved}) USING (launch, cluster) WHERE kind = sync_code('warp_sync')
    UNION ALL
    SELECT seq, kind, launch, block, warp, mask, epoch, site, object, phase, count, operand, NULL
    FROM events SEMI JOIN signalling USING (launch, cluster) JOIN {site_facts} USING (site)
    WHERE CASE WHEN name IN ('barrier_sync', 'barrier_arrive', 'warp_sync') THEN false
               WHEN name = 'block_sync' THEN warp = 0 AND NOT $execution
               WHEN name IN ('shuffle', 'collective', 'exit') THEN $execution
               WHEN name = 'warpgroup' THEN $execution OR $warpgroups
               WHEN name = 'issue' THEN pipelined
               ELSE true END
    UNION ALL
    SELECT seq, kind, launch, block, warp, mask, epoch, site, object, 0, 0, 0, offsets
    FROM events SEMI JOIN signalling USING (launch, cluster) JOIN stored.patterns ON operand = pattern
    WHERE $shuffles AND kind = sync_code('shuffle')
    UNION ALL
    SELECT seq, -2, launch, block, warp, mask, epoch, site, base, 0, 0, base + offsets[-1] + lengths[-1], NULL
    FROM engine_accesses SEMI JOIN {involved} USING (launch, cluster) JOIN stored.patterns USING (pattern)
    WHERE space = space_code('tensor') AND pipelined
    UNION ALL
    SELECT seq, -3, launch, block, warp, mask, epoch, site, base >> 24, 0, 0, base, NULL
    FROM shared_accesses WHERE base >> 24 != rank_of(launch, block)
    UNION ALL
    SELECT seq, -4, launch, block, warp, 1::BIGINT << nth_lane(mask, nth), epoch, site, base - start + mbarrier, 0, 0, 0, NULL
    FROM shared_accesses JOIN on_mbarriers USING (launch, start, pattern, bytes) WHERE $execution
)
ORDER BY seq, kind, mask
