-- For each cell of a range, the threads that wrote it and those that read it.
WITH touches AS (
    SELECT unnest(generate_series((greatest(address, $low) - $low) // $size, (least(address + bytes, $high) - 1 - $low) // $size)) AS cell,
           thread, (launch::HUGEINT << 48) + (block::BIGINT << 12) + thread AS who, op != 'read' AS writes
    FROM {touched}
)
SELECT cell, count(DISTINCT who) FILTER (writes), min(thread) FILTER (writes),
       count(DISTINCT who) FILTER (NOT writes), min(thread) FILTER (NOT writes), count(DISTINCT who)
FROM touches GROUP BY cell
