"""The web console and report.html. Pages are rendered here, where all text is escaped; a small script fetches them."""
