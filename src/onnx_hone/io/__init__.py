"""Load and save models. Weights stay on disk until a rule reads them."""
