-- One row for each site of each finding
-- FROM finding_sites()
CREATE MACRO IF NOT EXISTS finding_sites() AS TABLE
SELECT id, severity, kind, side.op, side.file, side.line, side.source, side.launch, side.seq, address
FROM (SELECT id, severity, kind, place.address AS address, unnest(sites) AS side FROM findings);
