"""What was said that lasts: threads of the user's sentences, slots, triples, pins and tools' ids."""
