"""[match]: reads a party's table and finds the IDs that it shares, by private set intersection. It loads no torch."""
