"""The files of interferometers: visibilities, gains and flags."""
