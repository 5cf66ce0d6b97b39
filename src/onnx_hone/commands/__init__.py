"""What each command does, from loading to the report. The command line and the Python API both call these."""
