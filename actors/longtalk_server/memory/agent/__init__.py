"""What an agent needs kept of its work with tools."""
