"""Run a finding's slice in torch, search for an input that breaks it, and judge the result."""
