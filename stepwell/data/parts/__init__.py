"""A table in several files. Each is parsed by itself, by any process, into a part in the store."""
