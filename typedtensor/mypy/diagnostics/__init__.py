"""What the user is told: errors, their cures, and the shapes of each line."""
