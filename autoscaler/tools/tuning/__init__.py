"""Searches for the settings that suit each function of a trace, and says what they would save."""
