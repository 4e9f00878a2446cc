"""The papers' networks, and frozen pretrained backbones."""
