"""Benchmarks. Run each from the repository root with `python -m benchmarks.<name>`."""
