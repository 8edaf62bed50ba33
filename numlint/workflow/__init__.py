"""Everything around the two passes: settings, files, the cache, worker processes, baselines and applying fixes."""
