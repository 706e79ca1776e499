-- In a unit that starts inside an allocation, drops the rows that end before it.
DELETE FROM suspects USING stored.patterns p
WHERE suspects.pattern = p.pattern AND base + list_max(offsets) + coalesce(list_max(lengths), 0) < $low
