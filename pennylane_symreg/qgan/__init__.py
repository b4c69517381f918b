"""The components of the patch QGAN, and the Fréchet distance that scores its images."""

from .frechet import DISTANCE_NAMES, frechet_distance, inception_features

__all__ = ["DISTANCE_NAMES", "frechet_distance", "inception_features"]
