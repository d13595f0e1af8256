"""What is derived for the journal: readings, episodes and the entries of profiles."""
