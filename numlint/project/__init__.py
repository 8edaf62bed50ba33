"""An index of the checked project, built from `ast`: its files, modules and definitions."""
