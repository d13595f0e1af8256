"""Runs the whole server on one machine, with Ray confined to loopback."""
