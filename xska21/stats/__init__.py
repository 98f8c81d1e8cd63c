"""Summary statistics of cubes and boxes."""
