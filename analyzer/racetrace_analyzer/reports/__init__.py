"""Ways to show a Report."""
