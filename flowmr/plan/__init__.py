"""The logical plan: what a pipeline means, with nothing about how it runs."""
