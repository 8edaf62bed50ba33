"""The flow graph that lowering builds and the analysis reads."""
