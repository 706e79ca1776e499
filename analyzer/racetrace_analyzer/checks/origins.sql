-- Where these lanes last loaded from, at each of the loads that feed a store.
SELECT arg_max(memory_key(launch, space, block), seq), arg_max(base + lane_value(offsets, mask, lane), seq)
FROM stored.accesses JOIN site_facts USING (site) JOIN stored.patterns USING (pattern), unnest($lanes) lanes(lane)
WHERE launch = $launch AND block = $block AND warp = $warp AND seq < $seq
  AND list_contains($inputs, instruction) AND has_lane(mask, lane)
GROUP BY instruction, lane
