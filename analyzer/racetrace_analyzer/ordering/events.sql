-- The events that can order the candidates. Block-wide barriers are already in the epoch column,
-- so they, fences and shuffles matter only in a block that takes part in a release or an acquire.
WITH signalling AS (SELECT DISTINCT launch, block FROM signals),
involved AS (FROM signalling UNION SELECT launch, block FROM candidates),
events AS NOT MATERIALIZED (FROM stored.syncs WHERE launch BETWEEN $first_launch AND $last_launch),
named AS MATERIALIZED (
    FROM events SEMI JOIN involved USING (launch, block)
    WHERE kind IN (sync_code('barrier_sync'), sync_code('barrier_arrive'))
)
SELECT seq, kind, warp_key(launch, block, warp), mask, epoch, site, target, detail, sources
FROM (
    SELECT seq, -1 AS kind, launch, block, warp, 1::BIGINT << lane AS mask, epoch, site,
           address AS target, memory AS detail, NULL::BIGINT[] AS sources
    FROM signals
    UNION ALL
    SELECT seq, kind, launch, block, warp, mask, epoch, site,
           object, (seq = max(seq) OVER (PARTITION BY launch, block, object, phase))::BIGINT, NULL
    FROM named
    UNION ALL
    SELECT seq, kind, launch, block, warp, mask, epoch, site, object, 0, NULL
    FROM events SEMI JOIN involved USING (launch, block) WHERE kind = sync_code('warp_sync')
    UNION ALL
    SELECT seq, kind, launch, block, warp, mask, epoch, site, object, 0, NULL
    FROM events SEMI JOIN signalling USING (launch, block)
    WHERE kind = sync_code('fence') OR (kind = sync_code('block_sync') AND warp = 0)
    UNION ALL
    SELECT seq, kind, launch, block, warp, mask, epoch, site, object, 0, offsets
    FROM events SEMI JOIN signalling USING (launch, block) JOIN stored.patterns ON operand = pattern
    WHERE $shuffles AND kind = sync_code('shuffle')
)
ORDER BY seq, mask
