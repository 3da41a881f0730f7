"""Reads recorded traffic from the files that people have: exports, spreadsheets and access logs."""
