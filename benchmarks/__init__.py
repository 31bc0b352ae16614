"""Headrace's speed, beside the floor and the peers. `python -m benchmarks --help` says more.

To add a workload, put a function under `@workload` in a module of `workloads/`, and the workflow
that it runs in a module of `flows/`.
"""
