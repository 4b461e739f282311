"""From tables, images and arrays to shards, and from raw inputs to what a network takes.

This module imports nothing, so that a trial can read shards without importing pandas.
"""
