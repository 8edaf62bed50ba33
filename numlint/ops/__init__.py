"""Everything that numlint knows about each tensor operation, said once."""
