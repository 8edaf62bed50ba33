"""One hazard a file. Installed as `numlint.rules`."""
