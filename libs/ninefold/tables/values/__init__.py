"""Turns a column's text into its values: numbers, dates and booleans, in the ways that people write them."""
