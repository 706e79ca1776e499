-- A domain is clean if the sample of its signature had no candidate.
CREATE OR REPLACE TEMP TABLE domains AS
SELECT * REPLACE (suspect AND (signature IS NULL OR signature IN (FROM contested_signatures)) AS suspect) FROM alike;
DROP TABLE alike
