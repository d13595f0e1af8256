"""The tracker actor, which embeds messages for search, and runs the reader over their sentences."""
