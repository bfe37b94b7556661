"""Every decision that muster makes, with no I/O and no clock. Start reading at `door.py`."""
