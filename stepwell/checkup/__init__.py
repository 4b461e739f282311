"""`stepwell check`: finding out, without training, what would keep a run from working."""
