"""The level `plain`: split learning, in which activations and gradients cross in the clear."""
