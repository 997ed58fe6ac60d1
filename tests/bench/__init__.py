"""The benchmarks of 'make bench', one to a module."""
