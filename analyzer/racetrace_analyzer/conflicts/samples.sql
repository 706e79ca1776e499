-- The first domain of each signature.
CREATE TEMP TABLE domains AS
SELECT unnest(arg_min(d, (launch, owner, part))) FROM alike d
WHERE suspect AND signature IS NOT NULL AND has_engines(launch) = $engines GROUP BY signature
