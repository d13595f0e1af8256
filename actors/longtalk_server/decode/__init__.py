"""The decode actor, which turns prompts into replies. `local.py` is the engine's entry point."""
