"""A whole model, its encoder included, as SQL, as ONNX or as rating tables."""
