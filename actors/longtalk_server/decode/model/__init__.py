"""Loads a causal language model, and runs its forward pass over many sequences at once."""
