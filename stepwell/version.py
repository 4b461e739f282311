"""The release number, in the one place that packaging and records both read."""

VERSION = "0.1.0"
