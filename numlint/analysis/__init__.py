"""Give each node of the flow graph a range, and the ordinary events that take it to an edge."""
