"""Reads annotations, policies and ConfigMaps into settings, and says what is wrong with them."""
