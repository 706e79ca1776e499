-- The lane accesses that touch a range of addresses. It is quicker than filtering `lane_accesses`
-- FROM accesses_between(1024, 1088, in_launch := 0, in_block := 0) ORDER BY seq, thread
CREATE MACRO IF NOT EXISTS accesses_between(low, high, in_launch := NULL, in_block := NULL, in_space := NULL) AS TABLE
WITH near AS MATERIALIZED (
    FROM accesses
    JOIN (SELECT *, list_max(offsets) + coalesce(list_max(lengths), 0) AS reach FROM patterns) USING (pattern)
    WHERE base < high AND base + reach + bytes > low AND (in_launch IS NULL OR launch = in_launch)
      AND (in_block IS NULL OR block = in_block) AND (in_space IS NULL OR space = in_space)
),
pieces AS (
    SELECT * EXCLUDE (bytes), base + unnest(offsets) AS address, coalesce(unnest(lengths), near.bytes) AS size,
           coalesce(unnest(CASE WHEN lengths IS NULL THEN list_filter(range(32), lambda l: has_lane(mask, l)) END),
                    lowest_lane(mask)) AS lane
    FROM near
)
SELECT seq, launch, block, warp, (warp::INTEGER * 32 + lane)::INTEGER AS thread, epoch, site, space, address,
       size AS bytes, op, file, line
FROM pieces WHERE address < high AND address + size > low;
