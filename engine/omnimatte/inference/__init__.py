"""Running ONNX networks: sessions, execution providers, batching, and sharing a GPU between processes."""
