"""A mock of TensorRT-LLM's Python package, with the real module and class names."""
