"""The Gibbs sampler of a cube: its signal, band powers and foregrounds."""
