"""What is known of an expression before the program runs."""
