"""Programs for guided proposals."""
