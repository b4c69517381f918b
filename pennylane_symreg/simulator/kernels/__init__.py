"""Numba kernels for the forward and backward passes over a batch of states."""
