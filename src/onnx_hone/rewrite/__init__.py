"""Rules and passes, the one editor through which they change a graph, and the driver that applies rules."""
