SELECT opcode FROM lane_accesses a JOIN stored.sites USING (site)
WHERE launch = $launch AND block = $block AND seq <= $seq AND space = 'shared' AND a.op != 'read'
  AND $address >= address AND $address < address + a.bytes
ORDER BY seq DESC LIMIT 1
