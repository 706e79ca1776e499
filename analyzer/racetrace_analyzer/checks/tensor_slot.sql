-- From when to when tcgen05.alloc is the last writer of a byte.
SELECT seq, lead(seq) OVER (ORDER BY seq)
FROM (
    SELECT DISTINCT seq, site IN $allocs AS allocates FROM lane_accesses a
    WHERE launch = $launch AND block = $block AND space = 'shared' AND a.op != 'read'
      AND $address >= address AND $address < address + a.bytes
)
QUALIFY allocates
