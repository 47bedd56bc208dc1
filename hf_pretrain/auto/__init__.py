"""`train auto`, which chooses among the other methods."""
