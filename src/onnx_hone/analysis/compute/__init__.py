"""Compute one node on constant inputs."""
