"""`podtide demo`: scales an app from zero and back in a sandbox, and checks each scene."""
