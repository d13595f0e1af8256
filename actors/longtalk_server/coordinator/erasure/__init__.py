"""Erasure as a coordinator carries it out, and the search for what is left."""
