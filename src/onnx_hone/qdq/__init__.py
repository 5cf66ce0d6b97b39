"""Quantization parameters, node units, and the rules on Q and DQ."""
