"""Turns a logical plan into stages and tasks, and decides sizes as the job runs."""
