"""Models that follow scikit-learn's interface, and the one function that loads any of them."""

from .loading import load
from .qcnn import QCNNClassifier, QCNNRegressor
from .qgan import PatchQGAN
from .qnn import QNNClassifier, QNNRegressor
from .search import QCNNSearch

__all__ = [
    "PatchQGAN",
    "QCNNClassifier",
    "QCNNRegressor",
    "QCNNSearch",
    "QNNClassifier",
    "QNNRegressor",
    "load",
]
