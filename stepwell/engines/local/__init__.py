"""The local engine: every step in this process, one after the other."""
