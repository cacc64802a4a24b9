"""Training of the survey network, which predicts a coarse matte from a rough mask (`matting.coarse_matte`)."""
