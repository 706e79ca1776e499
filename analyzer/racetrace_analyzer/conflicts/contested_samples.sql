INSERT INTO contested_signatures SELECT signature FROM domains SEMI JOIN candidates USING (launch, owner, part)
