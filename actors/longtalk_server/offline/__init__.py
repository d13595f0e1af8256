"""Runs memory over logged conversations, without Ray or a store."""
