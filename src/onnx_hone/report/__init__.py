"""One report value, as JSON, and the views of it for a terminal and a browser."""
