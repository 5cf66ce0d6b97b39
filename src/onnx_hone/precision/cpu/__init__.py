"""int8 for ONNX Runtime's CPU kernels: products with float results, tables of codes, and node units for Convs."""
