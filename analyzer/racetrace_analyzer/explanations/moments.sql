-- Accesses and synchronisation as one stream. The columns are those of Moment in moments.py.
SELECT seq, launch, block, warp, epoch, site, mask, kind, object AS target, phase, count AS number, operand,
       -1 AS space, -1 AS allocation, 0 AS base, 0 AS pattern, 0 AS unchanged
FROM stored.syncs
UNION ALL
SELECT seq, launch, block, warp, epoch, site, mask, -1, 0, 0, 0, 0, space, allocation, base, pattern, unchanged
FROM stored.accesses
