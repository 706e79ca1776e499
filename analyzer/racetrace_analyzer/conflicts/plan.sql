-- Each block's shared memory and each launch's allocations: how many rows could race, and the extent to cut along.
SELECT d.space, d.launch, CASE WHEN d.space != space_code('global') THEN owner ELSE part END AS piece,
       sum(rows)::BIGINT, min(address), max(address + bytes), max(part)
FROM {domains} d LEFT JOIN stored.allocations ON d.space = space_code('global') AND part = allocation
WHERE suspect
GROUP BY ALL
ORDER BY ALL
