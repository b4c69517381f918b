"""Figures from results. Each function draws on its `ax` argument, and returns those `Axes`."""

from .circuits import plot_block, plot_circuit
from .qgan import plot_images, plot_qgan_distance, plot_qgan_samples
from .results import plot_history, plot_spectrum, plot_strength_study
from .search import plot_convergence, plot_front, plot_particles
from .style import curve

__all__ = [
    "curve",
    "plot_block",
    "plot_circuit",
    "plot_convergence",
    "plot_front",
    "plot_history",
    "plot_images",
    "plot_particles",
    "plot_qgan_distance",
    "plot_qgan_samples",
    "plot_spectrum",
    "plot_strength_study",
]
