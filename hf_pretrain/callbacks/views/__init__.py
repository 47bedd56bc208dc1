"""The parts of `CrossViewCallback`: what it reads, its teacher, its restricted views and its losses."""
