"""Who may run, and where: the quota and the placement, which do no I/O, and what feeds them."""
