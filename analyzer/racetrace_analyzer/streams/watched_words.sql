-- The global addresses whose value some load or atomic in `signals` waits for or acquires, and how many warps write each.
SELECT address, count(DISTINCT warp_key(launch, block, warp)) FILTER (op != 'read')
FROM {signals} JOIN stored.sites USING (site) WHERE memory = 0
GROUP BY address HAVING bool_or(op IN ('read', 'atomic') AND scope > 0 AND (coalesce(polls, true) OR semantics IN ('acquire', 'acq_rel')))
