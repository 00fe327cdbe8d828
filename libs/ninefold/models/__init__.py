"""Trained models: the registry of versions, the model file, and the predictors that use them."""
