"""Fits the ranker, the gate and the model of requests. docs/ranking.md describes the data."""
