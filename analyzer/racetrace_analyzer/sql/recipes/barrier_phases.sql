-- One barrier's phases, with their arrivals and waiters. Give a named barrier's number or an mbarrier's address
-- FROM barrier_phases(0, in_launch := 0, in_block := 0)
CREATE MACRO IF NOT EXISTS barrier_phases(barrier, in_launch := 0, in_block := 0) AS TABLE
WITH parts AS (
    SELECT *, lane_count(mask) AS threads,
           kind IN ('block_sync', 'barrier_sync', 'barrier_arrive', 'mbarrier_arrive') AS arrives,
           kind IN ('block_sync', 'barrier_sync', 'mbarrier_wait') AS waits
    FROM syncs WHERE launch = in_launch AND block = in_block AND object = barrier
      AND (kind LIKE '%barrier%' OR kind = 'block_sync') AND kind NOT IN ('mbarrier_init', 'mbarrier_inval')
)
SELECT phase, coalesce(sum(threads) FILTER (arrives), 0)::BIGINT AS arrived,
       coalesce(sum(count) FILTER (kind = 'mbarrier_complete'), 0)::BIGINT AS bytes,
       coalesce(sum(threads) FILTER (waits), 0)::BIGINT AS waited,
       list_sort(list(DISTINCT line) FILTER (arrives)) AS arrival_lines,
       list_sort(list(DISTINCT line) FILTER (waits)) AS wait_lines, min(seq) AS first_seq, max(seq) AS last_seq
FROM parts GROUP BY phase
ORDER BY phase;
