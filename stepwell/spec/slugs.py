"""A model's name, from any text."""

import re
import unicodedata


def slug(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return re.sub(r"[^a-z0-9_]+", "-", letters)[:63].strip("-_") or "model"
