"""Learning from batches, in memory that does not grow. Start at `batches.py`."""
