"""Withdrawing a user's text: the fence that erasure and going private pass too, and hides."""
