-- Who wrote a byte, the latest first
-- FROM who_wrote(1024, in_block := 0)
CREATE MACRO IF NOT EXISTS who_wrote(at_address, in_launch := NULL, in_block := NULL, in_space := NULL) AS TABLE
FROM address_history(at_address, in_launch, in_block, in_space) WHERE op != 'read'
ORDER BY seq DESC, thread DESC;
