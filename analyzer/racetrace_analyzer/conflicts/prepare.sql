-- What the search asks of a site, as bits that can be OR-ed over any group of accesses.
CREATE OR REPLACE TEMP TABLE site_facts AS
SELECT site, instruction, bytes, polls,
       op IN ('write', 'atomic', 'reduction') AS writes,
       scope > 0 AS strong,
       semantics IN ('release', 'acq_rel', 'sc') AS releases,
       (writes::INTEGER
        | ((semantics IN ('weak', 'volatile'))::INTEGER << 1)
        | ((scope < scope_code('gpu'))::INTEGER << 2)
        | ((op NOT IN ('atomic', 'reduction'))::INTEGER << 3)
        | (element_bytes << 4)) AS traits
FROM stored.sites;

-- A group can hold a race if it has a write and its members are not all morally strong with each other.
CREATE OR REPLACE TEMP MACRO may_race(traits, shared) AS
    traits & 1 != 0 AND (traits & 2 != 0 OR (traits & 4 != 0 AND NOT shared) OR (traits & 8 != 0 AND bit_count(traits >> 4) > 1));

CREATE OR REPLACE TEMP MACRO warp_key(launch, block, warp) AS (((launch::BIGINT << 31) | block) << 6) | warp;

-- One launch's global memory, or one block's shared memory.
CREATE OR REPLACE TEMP MACRO memory_key(launch, space, block) AS
    (launch::BIGINT << 32) | CASE WHEN space = space_code('global') THEN 0 ELSE block::BIGINT + 1 END;

CREATE OR REPLACE TEMP MACRO domain_owner(space, block) AS CASE WHEN space = space_code('global') THEN 0 ELSE block END;
CREATE OR REPLACE TEMP MACRO domain_part(space, epoch, allocation) AS
    CASE WHEN space = space_code('global') THEN allocation ELSE epoch END;
