"""The coordinator's part in live predictions: it routes them to replicas, and logs decisions."""
