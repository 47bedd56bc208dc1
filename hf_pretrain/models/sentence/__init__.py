"""A linear classifier on any sentence encoder, which is read as its authors meant."""
