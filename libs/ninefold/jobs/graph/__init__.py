"""[graph]: learns on a graph inside one party."""
