-- Every replay of the launch has at least this many events.
SELECT coalesce(sum(lane_count(mask)), 0)::BIGINT FROM releasing_writes($launch, $launch, false)
