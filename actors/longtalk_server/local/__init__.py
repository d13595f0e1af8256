"""Runs the whole server on one machine, on loopback alone."""
