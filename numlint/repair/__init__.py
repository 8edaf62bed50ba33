"""Build the repairs that rules propose, and tell from the source which of them keep the meaning."""
