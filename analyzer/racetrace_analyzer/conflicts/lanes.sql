-- The lane that a pattern's offset belongs to, counting from 1.
CREATE OR REPLACE TEMP MACRO nth_lane(mask, nth) AS list_filter(range(32), lambda lane: has_lane(mask, lane))[nth];
