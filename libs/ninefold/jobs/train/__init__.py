"""[train]: fits a model on a table, alone or with partners."""
