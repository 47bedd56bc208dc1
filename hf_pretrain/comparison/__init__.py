"""`compare`: every method on one dataset, in one time budget."""
