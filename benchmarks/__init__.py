"""Timings of everything that users call, each beside a baseline: ``python -m benchmarks``."""
