"""The indexer actor, which has new messages read and embedded, and is the only client of Milvus."""
