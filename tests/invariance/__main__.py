"""Print the share of the hazard cases that keep their finding under each transform."""

import argparse
import sys

from .transforms import TRANSFORMS, cases_for, measure


def report(name, verbose):
    """Print one transform's figures, and return whether they are good enough."""
    transform = TRANSFORMS[name]
    share, lost, alarms = measure(name)
    holds = share >= transform.least_share and not alarms
    remarks = (f", false alarms: {len(alarms)}" if alarms else "") + ("" if holds else "  FAILS")
    print(f"{name:32}{share:7.1%} kept, needs {transform.least_share:.0%}{remarks}", flush=True)
    if verbose:
        for case in lost:
            print(f"    lost {case}")
        for case in alarms:
            print(f"    false alarm in {case}")
    return holds


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.invariance", description=__doc__)
    parser.add_argument("prefixes", nargs="*", metavar="NAME", help="only the transforms whose names start so")
    parser.add_argument("-v", "--verbose", action="store_true", help="list the lost cases and the false alarms")
    parser.add_argument("--show", metavar="CASE", help="print this case after each transform, and check nothing")
    args = parser.parse_args()
    names = [name for name in TRANSFORMS if name.startswith(tuple(args.prefixes) or "")]
    if not names:
        parser.error(f"the transforms are: {', '.join(TRANSFORMS)}")
    if not args.show:
        failures = [name for name in names if not report(name, args.verbose)]
        return 1 if failures else 0
    for name in names:
        texts = cases_for(name)
        if args.show not in texts:
            parser.error(f"{name} applies to no case named {args.show}")
        for file, text in TRANSFORMS[name].apply(texts[args.show]).files.items():
            print(f"==> {name}: {file}\n{text}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
