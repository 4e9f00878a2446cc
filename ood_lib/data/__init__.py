"""Sources, ID/OOD settings, image folders and augmentation."""
