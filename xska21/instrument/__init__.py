"""Models of the telescope."""
