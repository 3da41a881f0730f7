"""Every scaling decision, as pure code with time as an argument. Internal: import `podtide` instead."""
