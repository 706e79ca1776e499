-- The bytes that each kernel reads and writes in each memory
-- FROM kernel_traffic()
CREATE MACRO IF NOT EXISTS kernel_traffic() AS TABLE
WITH sized AS (
    SELECT launch, space, op, coalesce(region, lanes * bytes) AS size
    FROM accesses LEFT JOIN (SELECT pattern, list_sum(lengths) AS region FROM patterns WHERE pattern < 0) USING (pattern)
)
SELECT kernel, space, count(DISTINCT launch) AS launches,
       coalesce(sum(size) FILTER (op IN ('read', 'atomic')), 0)::BIGINT AS bytes_read,
       coalesce(sum(size) FILTER (op != 'read'), 0)::BIGINT AS bytes_written
FROM sized JOIN launches USING (launch) GROUP BY kernel, space
ORDER BY bytes_read + bytes_written DESC, kernel, space;
