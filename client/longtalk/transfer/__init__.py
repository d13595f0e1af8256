"""Moves conversations between files and a server."""
