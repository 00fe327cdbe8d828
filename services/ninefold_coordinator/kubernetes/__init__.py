"""Runs workers as Kubernetes Jobs."""
