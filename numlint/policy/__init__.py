"""What the user chose to see: configuration, selected rules, suppressions and the baseline."""
