"""Any source, read into standard columns."""
