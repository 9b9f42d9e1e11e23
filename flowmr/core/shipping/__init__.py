"""Gets the user's functions and modules, and flowmr itself, to the workers."""
