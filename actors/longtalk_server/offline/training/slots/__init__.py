"""Trains the slot reader."""
