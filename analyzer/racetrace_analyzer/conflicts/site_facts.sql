-- What the search asks of a site. `traits` are bits that can be OR-ed over any group of accesses.
CREATE OR REPLACE TEMP TABLE site_facts AS
SELECT site, instruction, bytes, polls,
       op IN ('write', 'atomic', 'reduction') AS writes,
       scope > 0 AS strong,
       semantics IN ('release', 'acq_rel', 'sc') AS releases,
       engine = 'thread' AS ordinary,
       engine IN ('tensor_mma', 'tensor_copy', 'tensor_shift') AS pipelined,
       (writes::INTEGER
        | ((semantics IN ('weak', 'volatile'))::INTEGER << 1)
        | ((scope < scope_code('gpu'))::INTEGER << 2)
        | ((op NOT IN ('atomic', 'reduction'))::INTEGER << 3)
        | (CASE WHEN proxy = 'generic' THEN 1 ELSE 2 END << 4)
        | (element_bytes << 6)) AS traits
FROM stored.sites
