"""The static pass: which definitions to examine, in which contexts, and the findings that come of it."""
