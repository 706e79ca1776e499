-- For each write and ld.global.nc among the suspects, the lanes that read bytes which the launch wrote earlier.
-- Kernels that work in place read first, so times are compared for whole 64-byte lines before any row becomes lanes.
WITH domains AS (
    SELECT launch, part FROM {suspects} JOIN stored.sites USING (site) GROUP BY ALL
    HAVING min(seq) FILTER (traits & 1 != 0) < max(seq) FILTER (noncoherent)
),
rows AS MATERIALIZED (
    SELECT s.*, instruction, traits & 1 != 0 AS writes
    FROM {suspects} s SEMI JOIN domains USING (launch, part) JOIN stored.sites USING (site) WHERE traits & 1 != 0 OR noncoherent
),
pieces AS MATERIALIZED (
    SELECT *, unnest(generate_series(start >> 6, (start + length - 1) >> 6)) AS step
    FROM (SELECT pattern, bytes, skew, skew + unnest(offsets) AS start, coalesce(unnest(lengths), bytes) AS length,
                 CASE WHEN pattern < 0 THEN 1 ELSE generate_subscripts(offsets, 1) END AS nth
          FROM (SELECT DISTINCT pattern, bytes, base & 63 AS skew FROM rows) JOIN stored.patterns USING (pattern))
),
touches AS NOT MATERIALIZED (
    SELECT r.*, skew, step, (base >> 6) + step AS line
    FROM rows r JOIN (SELECT DISTINCT pattern, bytes, skew, step FROM pieces) p
    ON r.pattern = p.pattern AND r.bytes = p.bytes AND r.base & 63 = skew
),
lines AS (
    SELECT launch, part, line FROM touches WHERE line << 6 >= $low AND line << 6 < $high GROUP BY ALL
    HAVING min(seq) FILTER (writes) < max(seq) FILTER (NOT writes)
),
lanes AS MATERIALIZED (
    SELECT launch, part, line, block, warp, seq, site, instruction, writes,
           nth_lane(mask, nth) AS lane,
           base - skew + greatest(start, step << 6) AS low, base - skew + least(start + length, (step + 1) << 6) AS high
    FROM touches SEMI JOIN lines USING (launch, part, line) JOIN pieces USING (pattern, bytes, skew, step)
),
first_writes AS (
    SELECT launch, part, line, site, low, high,
           min({seq: seq, site: site, launch: launch, block: block, warp: warp, lane: lane}) AS who
    FROM lanes WHERE writes GROUP BY ALL
),
used_reads AS (
    SELECT l.* FROM lanes l LEFT JOIN stored.unused_loads u USING (launch, block, warp, instruction)
    WHERE NOT writes AND NOT has_lane(coalesce(u.mask, 0), lane)
)
SELECT count(*), min({
    read: {seq: r.seq, site: r.site, launch: launch, block: r.block, warp: r.warp, lane: r.lane},
    write: who,
    address: greatest(r.low, w.low)
})
FROM used_reads r JOIN first_writes w USING (launch, part, line)
WHERE who.seq < r.seq AND w.low < r.high AND r.low < w.high
GROUP BY w.site, r.site ORDER BY ALL
