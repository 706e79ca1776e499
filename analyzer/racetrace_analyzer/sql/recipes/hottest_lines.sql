-- The lines that make the most accesses
-- FROM hottest_lines() LIMIT 20
CREATE MACRO IF NOT EXISTS hottest_lines() AS TABLE
SELECT sum(lanes)::BIGINT AS accesses, count(*) AS instructions, space, file, line
FROM accesses GROUP BY space, file, line
ORDER BY ALL DESC;
