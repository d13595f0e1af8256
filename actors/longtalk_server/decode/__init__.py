"""Turns prompts into replies. Other actors import `api` alone, which needs neither torch nor Ray."""
