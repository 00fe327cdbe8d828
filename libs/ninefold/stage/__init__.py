"""All that job code may see of the runtime: its context, the channel, checkpoints, subtasks and its outcome."""
