-- A domain is finished if the sample of its signature was cleared. A sample with tolerated races stays, to report them.
CREATE OR REPLACE TEMP TABLE domains AS
SELECT a.* REPLACE (suspect AND (c.signature IS NULL OR (tolerated AND (a.launch, a.owner) = (c.launch, c.owner))) AS suspect)
FROM alike a LEFT JOIN cleared c USING (signature);
DROP TABLE alike
