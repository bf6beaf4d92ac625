"""The data sets of the benchmarks. docs/benchmarks.md gives their sources and file formats."""
