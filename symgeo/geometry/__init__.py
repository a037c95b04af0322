"""Symbolic geometry: from a declaration to formulas on expression graphs."""
