"""What the user has told: episodes of quotations, the links among them, and editions for a prompt."""
