"""The flags that change what a model takes and returns. They edit the graph before or after the rules run."""
