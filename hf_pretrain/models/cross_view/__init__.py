"""Cross-View Training (Clark et al. 2018)."""
