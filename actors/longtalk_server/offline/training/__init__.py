"""Fits the tracker's heads, its fast encoder and the reader. No serving process imports this package."""
