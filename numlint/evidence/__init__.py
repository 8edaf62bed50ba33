"""How likely an event is, which is where names are read."""
