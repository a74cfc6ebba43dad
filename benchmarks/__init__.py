"""Benchmarks beside the fastest peers. Each module runs as `python -m benchmarks.NAME`."""
