"""Out-of-distribution detection in images."""

__version__ = "0.1.0"
