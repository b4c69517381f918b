"""Loaders for images, the data sets of both papers, and tasks with a known symmetry."""

from .enumerated import make_balance_scale, make_tic_tac_toe
from .idx import ImageSet, load_idx
from .image_directory import load_image_folder
from .mnist import load_fashion_mnist, load_mnist
from .rotation import rotate_images
from .spin_chain import make_ising_chain
from .synthetic import make_shifted_majority, make_xy_chain

__all__ = [
    "ImageSet",
    "load_fashion_mnist",
    "load_idx",
    "load_image_folder",
    "load_mnist",
    "make_balance_scale",
    "make_ising_chain",
    "make_shifted_majority",
    "make_tic_tac_toe",
    "make_xy_chain",
    "rotate_images",
]
