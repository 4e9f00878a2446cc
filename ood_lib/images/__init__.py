"""Any container or file to pixels."""
