"""What `Watch` streams: each tenant's changes, and what has been told of each session."""
