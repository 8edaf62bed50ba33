"""Generate small programs, run them, and check numlint's claims about them. README.md is the guide."""
