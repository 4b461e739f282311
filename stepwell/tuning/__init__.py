"""One search, run in stages, with a gate after each."""
