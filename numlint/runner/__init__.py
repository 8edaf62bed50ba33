"""One run over many files: discovery, settings, the cache, workers and fixing."""
