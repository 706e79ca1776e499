-- The allocation or shared variable nearest to an address, as it stood when the launch was made.
WITH moment AS (SELECT coalesce(min(call), 9223372036854775807) AS call FROM stored.host_calls WHERE launch = $launch),
history AS (
    SELECT allocation, bool_or(c.kind = 'free' AND c.call < moment.call) AS freed, min(c.call) > min(moment.call) AS later
    FROM stored.host_calls c, moment WHERE allocation IS NOT NULL GROUP BY allocation
)
SELECT allocation, kind, address, bytes, name, coalesce(freed, false)
FROM stored.allocations LEFT JOIN history USING (allocation),
     LATERAL (SELECT greatest(address - $address::HUGEINT, $address::HUGEINT - (address + bytes - 1), 0) AS distance)
WHERE CASE WHEN $shared THEN launch = $launch AND kind = 'variable'
           ELSE (launch IS NULL OR launch = $launch AND kind = 'argument') AND distance < 1 << 19 END
  AND NOT coalesce(later, false)
ORDER BY distance, freed NULLS FIRST, launch NULLS LAST, allocation
LIMIT 1
