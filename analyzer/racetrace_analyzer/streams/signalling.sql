-- The launches that may signal each other through memory: one writes an allocation strongly, and another reads it strongly
-- in a loop or with an acquire. The second column says whether the launch is a writer.
WITH strong AS (
    SELECT launch, allocation, bool_or(op != 'read') AS writes,
           bool_or(op IN ('read', 'atomic') AND NOT coalesce(unread, false)
                   AND (coalesce(polls, true) OR semantics IN ('acquire', 'acq_rel', 'sc') OR launch IN (
               SELECT launch FROM stored.syncs WHERE kind = sync_code('fence')))) AS listens
    FROM stored.accesses JOIN stored.sites USING (site)
    WHERE space = space_code('global') AND scope >= scope_code('gpu') AND launch BETWEEN $first_launch AND $last_launch
    GROUP BY ALL
),
flags AS (
    SELECT allocation FROM strong GROUP BY ALL HAVING min(launch) FILTER (writes) < max(launch) FILTER (listens)
)
SELECT launch, bool_or(writes) FROM strong SEMI JOIN flags USING (allocation) WHERE writes OR listens GROUP BY ALL
