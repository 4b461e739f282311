"""Running one attempt at a trial. `harness` is the way in.

This package imports nothing heavy, so that it can be carried into a user's image.
"""
