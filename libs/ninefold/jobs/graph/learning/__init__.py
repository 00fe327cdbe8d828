"""Learning on a graph that a team of workers shares. Start with `training`."""
