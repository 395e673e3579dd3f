"""Measures `headrace serve`. `make bench-serving` runs it."""
