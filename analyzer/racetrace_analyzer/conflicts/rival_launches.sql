-- Whether two launches contend for a word. A value that is no constant may differ between them.
SELECT count(*) > 0 FROM {claims} a JOIN {claims} b USING (space, address)
WHERE space = space_code('global') AND address = $address AND a.launch = $first AND b.launch = $second
  AND coalesce(a.awaits = b.awaits AND NOT contains(a.awaits, '$'), a.awaits IS NULL OR b.awaits IS NULL)
