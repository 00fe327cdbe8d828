"""Data splits, metrics and lift. Nothing here imports torch."""
