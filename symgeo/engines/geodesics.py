"""Exp, Log and what follows from them."""
