"""Turn libcst's tree of one definition into the flow graph."""
