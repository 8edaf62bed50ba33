"""Check code that is really running: `probe`, `watch` and `numlint run`."""
