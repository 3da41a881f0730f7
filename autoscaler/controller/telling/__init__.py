"""Saying why: events, metrics, reasons and answers."""
