"""Records in a task: batches, their types and origins, keys, sizes and copies."""
