"""Straight-line programs: the one representation that formulas are derived on and printed from."""
