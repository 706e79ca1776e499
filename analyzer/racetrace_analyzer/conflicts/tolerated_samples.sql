UPDATE cleared SET tolerated = true
WHERE signature IN (SELECT signature FROM domains SEMI JOIN candidates USING (space, launch, owner, part))
