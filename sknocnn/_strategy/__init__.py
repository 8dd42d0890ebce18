"""What to fit, on which rows, and when to try again."""
