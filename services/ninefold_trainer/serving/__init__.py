"""A serving replica: each trainer runs one such process, which serves every model, as its lead or as a partner."""
