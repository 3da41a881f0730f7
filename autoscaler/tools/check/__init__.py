"""`podtide check`: finds the faults in files and folders of manifests, offline."""
