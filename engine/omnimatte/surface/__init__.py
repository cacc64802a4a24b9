"""Long-range tracking of the background's surfaces from a reference frame. `tracker.py` gives the overview."""
