"""What a replica keeps in RAM besides its sessions: users' journals, and the histories of requests."""
