"""What every layer shares: data, shipping of code, settings, errors and secrets."""
