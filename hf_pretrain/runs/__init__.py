"""What keeps a long run safe: its folder, its time budget, its guards and its processes."""
