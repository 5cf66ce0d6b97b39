"""`--precision`: passes that choose each tensor's type."""
