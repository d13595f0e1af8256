"""What a conversation remembers and what reaches its prompt. Plain logic: no Ray, torch or SQL."""
