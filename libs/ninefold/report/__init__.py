"""A job's report: its typed sections, and their text for the terminal and the console."""
