"""Learning from events as they come, each scored before it is learned. `lead` and `partner` are the two roles.

Batches are small, so all of it runs on one thread of the CPU.
"""
