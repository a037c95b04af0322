"""Tests. The package layout lets them share `references`."""
