-- Each warp's first griddepcontrol.wait.
SELECT launch, block, warp, min(seq) AS since, arg_min(mask, seq) AS lanes, min(epoch) AS first_epoch
FROM stored.syncs WHERE kind = sync_code('grid_wait') GROUP BY ALL
