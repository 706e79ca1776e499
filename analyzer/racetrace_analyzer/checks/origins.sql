-- Where a store's value came from: the last run of each load that feeds it, or every run if a loop carries it.
-- The first column is the site of a read of constant memory. Without $detailed, a load's call paths count as one.
WITH rows AS (
    SELECT seq, site, instruction, mask, base, offsets, lengths, space = space_code('constant') AS constant,
           memory_key(launch, space, block) AS memory, list_contains($carried::INTEGER[], instruction) AS carried
    FROM (FROM stored.accesses UNION ALL FROM stored.constant_reads WHERE $detailed)
    JOIN site_facts USING (site) JOIN stored.patterns USING (pattern)
    WHERE launch = $launch AND block = $block AND warp = $warp AND seq < $seq AND list_contains($inputs, instruction)
)
SELECT DISTINCT CASE WHEN constant THEN site END, memory, base + lane_value(offsets, mask, lane)
FROM rows, unnest($lanes) lanes(lane)
WHERE lengths IS NULL AND has_lane(mask, lane) AND (lane = $lane OR NOT list_contains($own::INTEGER[], instruction))
QUALIFY carried OR seq = max(seq) OVER (PARTITION BY instruction, lane, CASE WHEN $detailed THEN site END)
UNION
-- An engine's operand belongs to the whole warp.
SELECT NULL, memory, unnest(offsets) + base
FROM (SELECT DISTINCT memory, base, offsets FROM rows WHERE lengths IS NOT NULL
      QUALIFY carried OR seq = max(seq) OVER (PARTITION BY site))
UNION
-- A barrier's reduction belongs to the whole block.
SELECT NULL, -1, $block FROM stored.sites WHERE op = 'barrier' AND list_contains($inputs, instruction)
