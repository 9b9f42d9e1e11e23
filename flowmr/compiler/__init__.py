"""Learns facts from users' functions, and fuses steps into one loop."""
