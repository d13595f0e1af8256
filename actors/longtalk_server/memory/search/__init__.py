"""Indexes a session's text, and ranks its passages against a query."""
