"""`pool doctor`: examine this process's GPUs, environment or network."""

import argparse
import json
import sys
from typing import Any

from pool._common.errors import ConfigError
from pool._doctor import check_topic, doctor


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "doctor",
        help="examine this process's GPUs, environment or network",
        epilog="Exits 0 when all is well, 1 when a finding costs a GPU or is another real problem, "
        "and 2 for wrong usage.",
    )
    parser.set_defaults(run=_doctor)
    parser.add_argument(
        "topic", nargs="?", choices=["gpu", "env", "network"], help="what to examine (default: gpu)"
    )
    parser.add_argument("target", nargs="?", help="env: a module, library or program to try")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--save", metavar="FILE", help="gpu: also store the facts, to send on")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--from", dest="source", metavar="FILE", help="gpu: diagnose stored facts")
    source.add_argument(
        "--deep",
        action="store_true",
        help="gpu: also make a context on each granted GPU, which briefly takes memory on it",
    )


def _doctor(args: argparse.Namespace) -> int:
    report = _examine(args)
    print(json.dumps(report.to_dict(), indent=2) if args.json else report, flush=True)
    if args.save is not None:
        report.save(args.save)
        print(f"Saved the facts. Read them with: pool doctor --from {args.save}", file=sys.stderr)
    if args.topic == "env" and args.target is None:
        from pool._lab import panel_advice

        if advice := panel_advice():
            print(advice, file=sys.stderr if args.json else sys.stdout)
    return 0 if report.ok else 1


def _examine(args: argparse.Namespace) -> Any:
    topic = args.topic or "gpu"
    check_topic(topic, args.target, args.deep)
    if topic != "gpu" and (args.save, args.source) != (None, None):
        raise ConfigError(f"--save and --from are for `doctor gpu`. For {topic}, use --json.")
    if args.target is not None:
        sys.path.append("")  # a notebook finds the modules of its folder
    if args.source is None:
        return doctor(topic, args.target, deep=args.deep)
    from pool._doctor.gpu import Report

    return Report.load(args.source)
