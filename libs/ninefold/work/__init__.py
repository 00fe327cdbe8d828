"""How a stage of a job runs: the task that a service takes, the worker that it starts, and what job code sees."""
