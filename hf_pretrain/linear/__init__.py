"""Heads that are fitted on fixed features: arrays in, weights out. They know no model."""
