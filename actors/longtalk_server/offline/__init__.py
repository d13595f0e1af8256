"""Replay and training, which run over logged conversations without Ray or a store."""
