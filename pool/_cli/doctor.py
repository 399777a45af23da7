"""`pool doctor`: account for the GPUs that this process cannot use."""

import argparse
import json
import sys

from pool._errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exits 0 when every GPU is usable or there is none, 1 when a finding costs a GPU, "
        "and 2 for wrong usage."
    )
    parser.add_argument("topic", nargs="?", choices=["gpu"], help="what to examine (default: gpu)")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--save", metavar="FILE", help="also store the facts, to send to someone")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--from", dest="source", metavar="FILE", help="diagnose stored facts")
    source.add_argument(
        "--deep",
        action="store_true",
        help="also make a context on each granted GPU, which briefly takes memory on it",
    )


def run(args: argparse.Namespace) -> int:
    from pool._doctor import Report, examine_here

    try:
        report = examine_here(args.deep) if args.source is None else Report.load(args.source)
        text = json.dumps(report.to_dict(), indent=2) if args.json else str(report)
        encoding = sys.stdout.encoding or "ascii"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
        if args.save is not None:
            report.save(args.save)
            print(
                f"Saved the facts. Read them with: pool doctor --from {args.save}", file=sys.stderr
            )
    except ConfigError as error:
        print(f"pool doctor: {error}", file=sys.stderr)
        return 2
    return 0 if report.ok else 1
