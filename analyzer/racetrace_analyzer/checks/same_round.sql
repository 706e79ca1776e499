-- The lanes that came to the same round of a barrier by the same site as the row `seq`.
WITH rows AS (FROM stored.syncs WHERE launch = $launch AND block = $block)
SELECT warp, mask FROM rows SEMI JOIN (FROM rows WHERE seq = $seq) USING (site, object, phase)
