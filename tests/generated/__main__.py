"""Check numlint's proofs, fixes, ranges and cache against real runs of generated programs."""

import argparse
import sys

from . import report
from .campaign import campaign, examine_batch


def main(arguments=None):
    """The exit status: 1 if there is a violation, and otherwise 0."""
    parser = argparse.ArgumentParser(prog="python -m tests.generated", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200, help="how many programs (default: 200)")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes (default: 1)")
    parser.add_argument("--show", type=int, metavar="INDEX", help="check and print only this program")
    parser.add_argument("--shrink", action="store_true", help="drop the choices that a violation does not need")
    options = parser.parse_args(arguments)
    if options.count < 1 or options.jobs < 1:
        parser.error("--count and --jobs must be at least 1")

    if options.show is None:
        found = campaign(options.seed, options.count, options.jobs, shrinks=options.shrink)
    else:
        found = examine_batch(options.seed, [options.show], shrinks=options.shrink)
    results = []
    for result in found:
        results.append(result)
        if result.problems or options.show is not None:
            print(report.problems_of(result), flush=True)
    if summary := report.causes(results):
        print(summary)
    print(report.counts(results))
    return int(any(result.violations for result in results))


if __name__ == "__main__":
    sys.exit(main())
