"""One renderer a format, over one finding type."""
