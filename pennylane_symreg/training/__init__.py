"""One training loop for every model and device. Start reading at `fit.py`."""
