"""Register hand-written backward passes as operations of autograd, PyTorch and JAX."""
