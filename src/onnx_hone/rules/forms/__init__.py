"""Other ways to write an operator, for back ends that lack it. None of these rules runs unless it is asked for."""
