-- The first filter keeps the rows of a domain that could hold a race. A domain is one allocation in one launch,
-- or one block's shared memory between two block-wide barriers.
CREATE OR REPLACE TEMP TABLE suspects AS
WITH rows AS NOT MATERIALIZED (
    SELECT a.*, traits, bytes,
           CASE WHEN $shared THEN block ELSE 0 END AS owner, CASE WHEN $shared THEN epoch ELSE allocation END AS part
    FROM stored.accesses a JOIN site_facts USING (site)
    WHERE space = $space AND launch BETWEEN $first_launch AND $last_launch
      AND block BETWEEN $first_block AND $last_block AND epoch BETWEEN $first_epoch AND $last_epoch
      AND allocation BETWEEN $first_allocation AND $last_allocation AND base < $high
)
FROM rows
SEMI JOIN (SELECT launch, owner, part FROM rows GROUP BY ALL HAVING may_race(bit_or(traits), $shared))
USING (launch, owner, part)
