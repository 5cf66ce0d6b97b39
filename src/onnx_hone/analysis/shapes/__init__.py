"""What is proved about each value: its type, its shape over symbolic sizes, and its contents."""
