-- From when to when tcgen05.alloc is the last writer of a byte.
SELECT seq, lead(seq) OVER (ORDER BY seq)
FROM (
    SELECT DISTINCT seq, opcode FROM lane_accesses a JOIN stored.sites USING (site)
    WHERE launch = $launch AND block = $block AND space = 'shared' AND a.op != 'read'
      AND $address >= address AND $address < address + a.bytes
)
QUALIFY opcode LIKE 'tcgen05.alloc%'
