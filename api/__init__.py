"""The HTTP API, the worker gateway and diagrams."""
