"""Work on whole Arrow columns. A small job imports none of this."""
