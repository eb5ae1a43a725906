"""Kernel microbenchmarks: check each contestant's result, then time it."""
