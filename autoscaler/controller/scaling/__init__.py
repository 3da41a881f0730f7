"""From readings and plugins to cordons, costs, counts and resizes."""
