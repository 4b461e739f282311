"""Registered models: their versions, their champion, and predicting with them."""
