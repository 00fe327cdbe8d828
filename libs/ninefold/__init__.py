"""The library that Ninefold's services are built from. Its modules are internal: see docs/compatibility.md."""

__version__ = "0.1.0"
