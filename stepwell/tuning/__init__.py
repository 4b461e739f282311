"""What to try next, when to stop a trial, and whether to go on. `tuner` is the way in."""
