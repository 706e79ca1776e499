-- A domain is finished if the sample of its signature was cleared. A sample with tolerated races stays, to report them.
WITH cleared AS (
    SELECT signature, launch, owner, coalesce(bool_and(r.tolerated), false) AS tolerated
    FROM {samples} LEFT JOIN {racy_samples} r USING (space, launch, owner, part)
    GROUP BY signature, launch, owner HAVING bool_and(r.tolerated) IS NOT false
)
SELECT d.* REPLACE (suspect AND (c.signature IS NULL OR (tolerated AND (d.launch, d.owner) = (c.launch, c.owner))) AS suspect)
FROM {domains} d LEFT JOIN cleared c USING (signature)
