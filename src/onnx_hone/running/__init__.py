"""Run a model on a back end in a child process, on samples or made-up inputs, and measure the results."""
