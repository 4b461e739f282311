"""Telling people and programs what the records say."""
