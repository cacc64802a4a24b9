"""Per-shot models: ONNX networks that `omnimatte-train fit` trained on one shot (docs/fitting.md)."""
