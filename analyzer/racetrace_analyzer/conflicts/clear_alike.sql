-- A domain is clean if the sample of its signature was.
CREATE OR REPLACE TEMP TABLE domains AS
SELECT * REPLACE (suspect AND NOT coalesce(signature IN (FROM cleared), false) AS suspect) FROM alike;
DROP TABLE alike
