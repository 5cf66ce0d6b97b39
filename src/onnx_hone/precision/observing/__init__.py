"""Run a float model on samples, and learn what an error in each tensor would do to the outputs."""
