"""The indexes that a search reads: keywords and vectors."""
