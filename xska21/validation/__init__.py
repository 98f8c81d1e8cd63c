"""What an analysis does to a known signal."""
