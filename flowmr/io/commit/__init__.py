"""Makes an output appear whole or not at all."""
