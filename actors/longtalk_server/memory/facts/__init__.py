"""What was said that lasts: rules, values, the operator's slots, pins and tools' ids."""
