"""Callbacks, corpora and trainers."""
