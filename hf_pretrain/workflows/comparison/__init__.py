"""`compare`: every method on one data set, in one time budget."""
