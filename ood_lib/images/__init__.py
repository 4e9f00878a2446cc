"""Any container or file to one table of images (start at reading.py), and its rows to pixels."""
