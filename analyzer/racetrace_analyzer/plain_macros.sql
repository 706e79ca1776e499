-- The macros of cluster_macros.sql for a trace that has no such launch. They cost nothing for each row.
CREATE OR REPLACE TEMP MACRO has_engines(launch) AS false;
CREATE OR REPLACE TEMP MACRO cluster_of(launch, block) AS block;
CREATE OR REPLACE TEMP MACRO rank_of(launch, block) AS 0;
