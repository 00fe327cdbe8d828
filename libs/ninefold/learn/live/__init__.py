"""A stored model's halves, as they score a few rows at a time."""
