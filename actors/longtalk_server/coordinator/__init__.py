"""Runs turns: one asyncio actor for each live session, pooled in a replica."""
