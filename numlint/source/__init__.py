"""Turn Python source into a flow graph, without running any of it."""
