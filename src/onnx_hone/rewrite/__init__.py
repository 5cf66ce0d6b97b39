"""The rule decorator, the worklist driver, and the one class that edits graphs."""
