"""What the methods share: their interface (start at base.py), base classes and helpers."""
