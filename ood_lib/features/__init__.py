"""Frozen pretrained backbones, and the cache of their features."""
