-- The launches in which no block waits for its prerequisites before it lets its dependents start.
-- One that was not traced is given the benefit of the doubt.
SELECT launch FROM stored.launches WHERE NOT coalesce(filtered, false)
EXCEPT
SELECT launch FROM stored.syncs WHERE kind IN (sync_code('grid_wait'), sync_code('grid_trigger'))
GROUP BY launch, block HAVING arg_min(kind, seq) = sync_code('grid_wait')
