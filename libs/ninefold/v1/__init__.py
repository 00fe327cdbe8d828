"""Messages, generated from protos/ninefold/v1 by `make protos`."""
