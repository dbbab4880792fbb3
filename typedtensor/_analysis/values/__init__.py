"""What an expression can be known to be before the program runs."""
