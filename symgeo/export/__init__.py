"""Formulas and standalone source code, for people to read and keep."""
