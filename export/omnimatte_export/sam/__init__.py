"""SAM 2.1, as the ONNX graphs that `omnimatte select` runs."""
