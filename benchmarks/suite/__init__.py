"""Models on real data, against three baselines. See `python -m benchmarks.suite --help`."""
