"""The stages of a fit, and its decisions. Start reading at `fit.py`."""
