"""The plain data that every other package shares: positions, findings, options and errors."""
