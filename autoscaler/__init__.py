"""The controller, its settings, the command line and the sandbox. Internal: import `podtide` instead."""
