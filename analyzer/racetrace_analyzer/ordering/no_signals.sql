-- What signals.sql would give for a program that never releases.
CREATE OR REPLACE TEMP TABLE signals (
    seq BIGINT, launch INTEGER, block INTEGER, warp TINYINT, epoch INTEGER, site INTEGER,
    memory BIGINT, lane BIGINT, address BIGINT
)
