"""Read-only questions about a graph: shapes, ranges, quantization parameters, node units and patterns."""
