"""A user's own HDF5 and NPZ files."""
