"""Moves records between tasks and to disk: partitioners, frames, blocks and spill files."""
