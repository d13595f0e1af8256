"""Follows what the conversation is about, and decides how much a message needs of the past."""
