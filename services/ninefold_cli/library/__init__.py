"""What `import ninefold` offers to programs and notebooks. docs/python.md lists it."""
