"""The one training loop, its recipes, augmentation and checkpoint cache."""
