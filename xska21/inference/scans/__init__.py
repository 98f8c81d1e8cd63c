"""The Gibbs sampler of a scan: its sky, smooth gains and 1/f noise."""
