-- The first thread of a launch to touch an address from one class of sites.
SELECT site, launch, block, warp, coalesce(lane, lowest_lane(mask)), seq
FROM (SELECT *, base + unnest(offsets) AS low, coalesce(unnest(lengths), bytes) AS size,
             unnest(CASE WHEN lengths IS NULL THEN list_filter(range(32), lambda lane: has_lane(mask, lane)) END) AS lane
      FROM {stream_rows} JOIN stored.patterns USING (pattern)
      WHERE launch = $launch AND class = $class AND allocation = $allocation
        AND $address BETWEEN base AND base + list_max(offsets) + coalesce(list_max(lengths), bytes))
WHERE $address >= low AND $address < low + size
ORDER BY NOT early, seq, lane
LIMIT 1
