"""What the actors ask of each other. An actor imports these interfaces, and never another actor."""
