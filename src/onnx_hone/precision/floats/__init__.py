"""`--precision float16` and `float32`: from one float type to another."""
