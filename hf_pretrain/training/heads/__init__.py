"""How a task's head gets its first weights. `starts.py` has the choice, and the other files have the fits."""
