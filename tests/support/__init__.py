"""Helpers that the integration tests, the benchmarks and the demo share."""
