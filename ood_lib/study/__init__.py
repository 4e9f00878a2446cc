"""Runs, result tables, published figures and papermill."""
