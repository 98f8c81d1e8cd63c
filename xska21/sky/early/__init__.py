"""The first galaxies, and what their light does to the gas."""
