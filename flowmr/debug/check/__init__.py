"""Tries a plan on a sample, and raises on what would fail or be wrong at scale.

The real engine runs the plan twice, here and then in a fresh process. In each such trial, sources give only a
sample and each function is wrapped in a probe. The probes log what they observe, and the checker reads that.
"""
