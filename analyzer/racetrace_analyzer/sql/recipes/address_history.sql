-- Every access to one byte, in order
-- FROM address_history(1024, in_launch := 0, in_block := 0)
CREATE MACRO IF NOT EXISTS address_history(at_address, in_launch := NULL, in_block := NULL, in_space := NULL) AS TABLE
SELECT seq, launch, block, thread, epoch, space, op, file, line
FROM accesses_between(at_address, at_address + 1, in_launch, in_block, in_space)
ORDER BY seq, thread;
