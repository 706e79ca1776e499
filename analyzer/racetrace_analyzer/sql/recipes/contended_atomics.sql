-- The addresses that the most atomics update. A shared address stands for all blocks
-- FROM contended_atomics() LIMIT 20
CREATE MACRO IF NOT EXISTS contended_atomics() AS TABLE
SELECT count(*) AS updates, count(DISTINCT block) AS blocks, launch, space, address, file, line
FROM (SELECT launch, block, space, file, line, base + unnest(offsets) AS address
      FROM accesses JOIN patterns USING (pattern) WHERE op IN ('atomic', 'reduction'))
GROUP BY launch, space, address, file, line
ORDER BY updates DESC, launch, address, file, line;
