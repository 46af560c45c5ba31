"""Side-by-side timings of scalek and its peers. Run ``python -m benchmarks --help``."""
