"""Learning on a graph that the workers of a process group share. Start with `training`."""
