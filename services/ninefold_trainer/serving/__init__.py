"""A serving replica: one process for each trainer, which serves every model, as its lead or as a partner."""
