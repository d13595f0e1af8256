"""Folds turns into slots, triples and summaries, off the path of any turn."""
