"""Neural networks and their training: encoders, layers, optimisers, the epoch loop and checkpoints."""
