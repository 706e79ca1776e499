SELECT count(*) > 0
FROM stored.syncs SEMI JOIN involved USING (launch) SEMI JOIN (FROM stored.sites WHERE semantics = 'sc') USING (site)
WHERE launch BETWEEN $first_launch AND $last_launch
