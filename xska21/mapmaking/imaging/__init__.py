"""Images from visibilities, and their deconvolution."""
