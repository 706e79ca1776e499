-- The rows of `domains` that suspects.sql needs for one unit.
FROM domains
WHERE suspect AND space = $space AND launch BETWEEN $first_launch AND $last_launch
  AND (space = space_code('global') OR owner BETWEEN $first_block AND $last_block)
