"""Torch blocks that know nothing of any method."""
