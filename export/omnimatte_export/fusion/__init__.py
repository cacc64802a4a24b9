"""Training the fusion network, which reweights the aligned frames that a background is averaged from."""
