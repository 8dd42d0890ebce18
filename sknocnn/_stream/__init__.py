"""Learning from batches, in memory that does not grow. Start reading at `batches.py`."""
