"""What the benchmarks' server and worker load.

A flow is a function from a size to definitions. Its module is copied out to become a workflow file,
so it imports nothing from `benchmarks`.
"""
