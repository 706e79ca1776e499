-- A domain is one allocation in one launch, or one block's shared memory between two block-wide barriers.
-- Accesses in different domains cannot race within a launch. Domains with one signature hold the same accesses.
WITH totals AS (
    SELECT space, launch, domain_owner(launch, space, block) AS owner, domain_part(launch, space, epoch, allocation) AS part,
           sum(rows)::BIGINT AS rows, sum(lanes)::BIGINT AS lanes,
           may_race(bit_or(traits), in_one_block(launch, space)) AS suspect,
           CASE WHEN in_one_block(launch, space) THEN sum(signature) & 18446744073709551615 END AS signature
    FROM {tallies}
    GROUP BY space, launch, owner, part
)
-- In a launch with engines a domain is a cluster's whole shared or tensor memory, and its cluster's signature serves.
SELECT t.* REPLACE (coalesce(CASE WHEN space != space_code('global') THEN c.signature * 4 + space END, t.signature) AS signature)
FROM totals t LEFT JOIN {alike_clusters} c ON t.launch = c.launch AND owner = cluster
