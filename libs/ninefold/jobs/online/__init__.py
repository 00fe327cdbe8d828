"""[online]: learns from events as they come, and adds versions of its model as it goes."""
