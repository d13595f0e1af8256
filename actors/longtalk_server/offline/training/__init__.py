"""Fits the tracker's heads and its fast encoder. No serving process imports this package."""
