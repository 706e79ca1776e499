-- The second filter keeps the rows that touch a 64-byte line in which two different threads meet on a written byte.
-- It works on whole rows: only each distinct shape is expanded into lanes.
CREATE OR REPLACE TEMP TABLE candidates AS
WITH footprints AS MATERIALIZED (
    -- The same lanes on the same bytes count once, which discards a thread's conflicts with itself.
    SELECT launch, owner, part, block, warp, mask, base, pattern, bytes, bit_or(traits) AS traits
    FROM suspects GROUP BY ALL
),
shapes AS MATERIALIZED (
    SELECT pattern, bytes, skew, position >> 6 AS step, (count(*) * bytes)::INTEGER AS total,
           bit_or(((1::UBIGINT << bytes::UBIGINT) - 1::UBIGINT) << (position & 63)::UBIGINT) AS bits
    FROM (SELECT pattern, bytes, skew, skew + unnest(offsets) AS position
          FROM (SELECT DISTINCT pattern, bytes, base & 63 AS skew FROM footprints) JOIN stored.patterns USING (pattern))
    GROUP BY pattern, bytes, skew, step
),
touches AS NOT MATERIALIZED (
    SELECT f.*, (base >> 6) + step AS line, bits, total, traits & 1 != 0 AS writes
    FROM footprints f JOIN shapes s ON f.pattern = s.pattern AND f.bytes = s.bytes AND f.base & 63 = s.skew
),
lines AS (
    SELECT launch, owner, part, line, bit_or(traits) AS traits,
           bit_or(CASE WHEN writes THEN bits ELSE 0::UBIGINT END) AS written,
           bit_or(CASE WHEN writes THEN 0::UBIGINT ELSE bits END) AS only_read,
           sum(CASE WHEN writes THEN total ELSE 0 END) AS stores
    FROM touches GROUP BY launch, owner, part, line
),
contested AS MATERIALIZED (
    FROM lines WHERE may_race(traits, $shared) AND (written & only_read != 0 OR stores > bit_count(written))
)
FROM suspects
SEMI JOIN (FROM touches SEMI JOIN contested USING (launch, owner, part, line))
USING (launch, owner, part, base, pattern, bytes)
