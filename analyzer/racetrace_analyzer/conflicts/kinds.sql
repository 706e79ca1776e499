SELECT coalesce(sum(rows), 0), count(*), count(DISTINCT signature)
FROM domains WHERE suspect AND signature IS NOT NULL AND has_engines(launch) = $engines
