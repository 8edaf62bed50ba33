"""`python -m numlint`."""

import sys

if __name__ == "__main__":
    # `-m` puts the working directory first on the path, where a checked `json.py` or `torch/` would get imported.
    if not sys.flags.safe_path and sys.argv[1:2] != ["run"]:
        del sys.path[0]

    from numlint.cli import main

    sys.exit(main())
