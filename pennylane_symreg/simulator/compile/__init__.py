"""Compile gates into the tables that the kernels read."""
