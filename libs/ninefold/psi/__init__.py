"""Private set intersection: two parties find the IDs that they share, and see no other."""
