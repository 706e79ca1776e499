-- Around one event: all that its warp did, and the rest of its block's synchronisation and strong accesses.
-- However far back it lies, the last block-wide barrier is included.
WITH relevant AS MATERIALIZED (
    FROM {moments} WHERE launch = $launch AND block = $block
       AND (warp = $warp OR kind >= 0 OR site IN (SELECT site FROM stored.sites WHERE scope > 0))
)
(FROM relevant WHERE seq <= $seq ORDER BY seq DESC LIMIT $reach)
UNION
(FROM relevant WHERE seq > $seq ORDER BY seq LIMIT $reach)
UNION
(FROM relevant WHERE seq <= $seq AND kind = sync_code('block_sync') ORDER BY seq DESC LIMIT 1024)
