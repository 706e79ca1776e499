-- The blocks that exit with tensor memory allocated, by the last tcgen05.alloc of each. A dealloc's count is negative.
WITH blocks AS (
    SELECT launch, block, sum(count) AS columns, max([seq, site, warp]) FILTER (count > 0) AS last
    FROM stored.syncs
    WHERE kind = sync_code('issue') AND site IN $sites GROUP BY ALL HAVING sum(count) > 0
)
SELECT last[2], launch, count(*), min([last[1], block, last[3], columns::BIGINT]) FROM blocks GROUP BY ALL ORDER BY ALL
