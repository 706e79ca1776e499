-- In a launch with engines a domain is a cluster's whole shared or tensor memory, and its cluster's signature serves.
UPDATE domains SET signature = t.signature * 4 + space
FROM twins t WHERE domains.launch = t.launch AND owner = cluster AND space != space_code('global')
