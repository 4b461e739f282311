"""Telling other registries of a version."""
