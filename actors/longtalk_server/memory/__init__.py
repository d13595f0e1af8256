"""Decides what the model reads. It is synchronous code without I/O; start at `session.py`."""
