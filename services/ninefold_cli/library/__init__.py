"""What `import ninefold` offers to programs and notebooks. docs/reference/python.md lists it."""
