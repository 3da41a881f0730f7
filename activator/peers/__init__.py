"""How several activators keep one queue for a revision: electing its leader, and following that leader."""
