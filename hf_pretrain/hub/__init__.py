"""Auto registration and model cards."""
