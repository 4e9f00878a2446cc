"""Experiments and their tables; published figures."""
