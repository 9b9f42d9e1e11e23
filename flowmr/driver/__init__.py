"""What the calling process runs: the session, scheduling, retries and commit."""
