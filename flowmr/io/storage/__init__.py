"""Where files live, and how they are listed, opened and decompressed."""
