"""Named values: the operator's slots, callers' pins and corrections, and triples."""
