"""How a stage runs: the service that takes its task, the worker that it starts, and the pipe to its peers."""
