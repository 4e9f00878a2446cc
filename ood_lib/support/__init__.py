"""Plumbing with no science: errors, files, caches, devices and progress bars."""
