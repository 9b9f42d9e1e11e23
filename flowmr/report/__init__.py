"""What a job tells of itself: events, progress, statistics and the report page."""
