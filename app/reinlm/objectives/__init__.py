"""Private. Losses: each takes a batch and the carried state."""
