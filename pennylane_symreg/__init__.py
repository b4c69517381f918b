"""Data-symmetry regularisation and QCNN search for PennyLane."""

import lazy_loader

# PennyLane imports this file to load the device, so each name is imported on first use. The names
# are listed in `__init__.pyi`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
