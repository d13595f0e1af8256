"""Builds snapshots, and packs each turn's prompt within the token budget."""
