"""Run two models on the same inputs, compare them, and find what is at fault when they differ."""
