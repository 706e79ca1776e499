-- A domain is one allocation in one launch, or one block's shared memory between two block-wide barriers.
-- Accesses in different domains cannot race within a launch. Domains with one signature hold the same accesses.
CREATE OR REPLACE TEMP TABLE domains AS
SELECT space, launch, domain_owner(launch, space, block) AS owner, domain_part(launch, space, epoch, allocation) AS part,
       sum(rows)::BIGINT AS rows, sum(lanes)::BIGINT AS lanes,
       may_race(bit_or(traits), in_one_block(launch, space)) AS suspect,
       CASE WHEN in_one_block(launch, space) THEN sum(signature) & 18446744073709551615 END AS signature
FROM (FROM tallies UNION ALL FROM earlier_tallies)
GROUP BY space, launch, owner, part
