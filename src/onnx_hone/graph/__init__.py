"""Read nodes and edges the same way at every opset."""
