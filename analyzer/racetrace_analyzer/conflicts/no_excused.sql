CREATE OR REPLACE TEMP TABLE excused (
    launch INTEGER, space TINYINT, owner INTEGER, site INTEGER, base BIGINT, pattern BIGINT, mask UINTEGER, lanes BIGINT
)
