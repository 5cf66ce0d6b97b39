"""The passes that change what a model takes and returns, or in which opset."""
