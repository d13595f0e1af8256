"""Turns a user's requests about memory into exact spans, and tells secrets and fiction from the rest."""
