"""Statistics beyond the power spectrum, for boxes, light cones and flat cubes."""
