-- The strong reads that wait for nobody and that no fence follows. What they see is luck, so a launch's end must not acquire it.
SELECT site FROM {signals} JOIN {site_facts} USING (site)
GROUP BY site
HAVING NOT bool_or(coalesce(polls, true) OR launch IN (SELECT launch FROM stored.syncs WHERE kind = sync_code('fence')))
