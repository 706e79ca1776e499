-- A group can hold a race if it has a write and its members are not all morally strong with each other.
CREATE OR REPLACE TEMP MACRO may_race(traits, one_block) AS
    traits & 1 != 0 AND (traits & 2 != 0 OR (traits & 4 != 0 AND NOT one_block) OR traits & 48 = 48
                         OR (traits & 8 != 0 AND bit_count(traits >> 6) > 1));

CREATE OR REPLACE TEMP MACRO warp_key(launch, block, warp) AS (((launch::BIGINT << 31) | block) << 6) | warp;

CREATE OR REPLACE TEMP MACRO in_one_block(launch, space) AS space != space_code('global') AND NOT has_engines(launch);
CREATE OR REPLACE TEMP MACRO domain_owner(launch, space, block) AS
    CASE WHEN space = space_code('global') THEN 0 ELSE cluster_of(launch, block) END;
-- A barrier completes no asynchronous operation and covers no other block, so with engines an epoch is no domain.
CREATE OR REPLACE TEMP MACRO domain_part(launch, space, epoch, allocation) AS
    CASE WHEN space = space_code('global') THEN allocation WHEN has_engines(launch) THEN 0 ELSE epoch END;

-- One launch's global memory, or one cluster's shared memory. In the search between launches, all have one global memory.
CREATE OR REPLACE TEMP MACRO memory_key(launch, space, block) AS
    CASE WHEN space != space_code('global') THEN (launch::BIGINT << 32) | (cluster_of(launch, block)::BIGINT + 1)
         WHEN getvariable('launches_meet') THEN 0 ELSE launch::BIGINT << 32 END;

-- The strong writes that may carry a release: those from their warp's first releasing operation on.
CREATE OR REPLACE TEMP MACRO releasing_writes(first_launch, last_launch, all_release) AS TABLE
WITH rows AS NOT MATERIALIZED (
    SELECT a.*, strong, writes, releases FROM stored.accesses a JOIN site_facts USING (site)
    WHERE launch BETWEEN first_launch AND last_launch AND ordinary AND pattern >= 0
),
releasers AS (
    SELECT launch, block, warp, min(seq) AS since
    FROM (SELECT launch, block, warp, seq FROM rows WHERE releases OR (all_release AND strong)
          UNION ALL
          SELECT launch, block, warp, seq FROM stored.syncs JOIN site_facts USING (site)
          WHERE launch BETWEEN first_launch AND last_launch AND releases AND kind IN (sync_code('fence'), sync_code('proxy_fence')))
    GROUP BY ALL
)
FROM rows JOIN releasers USING (launch, block, warp) WHERE strong AND writes AND seq >= since;
