-- Leaves only the first domain of each signature suspect, and keeps them all in `alike`.
CREATE OR REPLACE TEMP TABLE alike AS FROM domains;
CREATE OR REPLACE TEMP TABLE domains AS
SELECT unnest(arg_min(d, (launch, owner, part))) FROM alike d WHERE suspect AND signature IS NOT NULL GROUP BY signature;
CREATE OR REPLACE TEMP TABLE contested_signatures (signature HUGEINT)
