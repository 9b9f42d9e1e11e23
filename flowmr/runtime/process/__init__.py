"""Worker processes, and the programs that tasks run."""
