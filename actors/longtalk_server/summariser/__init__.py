"""The summariser actor, which compacts turns, updates profiles and describes images in the background."""
