"""Printers and loop drivers: each backend runs the same programs."""
