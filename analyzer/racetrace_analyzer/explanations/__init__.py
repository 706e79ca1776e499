"""How the two sides of a finding came apart. See docs/explanations.md."""
