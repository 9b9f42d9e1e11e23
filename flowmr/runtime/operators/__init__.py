"""The physical operators, a family to a file."""
