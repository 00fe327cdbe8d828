"""From a column's text to its values: numbers, dates and booleans, in the ways that people write them."""
