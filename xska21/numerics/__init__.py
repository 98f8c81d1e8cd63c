"""Linear algebra and random numbers that several stages share."""
