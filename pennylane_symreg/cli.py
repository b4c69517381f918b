"""The `symreg` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from .papers import PAPERS, reproduce

_EXIT_SUCCESS = 0
_EXIT_ERROR = 1
_EXIT_INTERRUPTED = 130  # 128 + SIGINT, as shells report it.


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = _build_parser().parse_args(arguments)
    try:
        print(options.handler(options))
    except KeyboardInterrupt:
        message = "symreg: stopped."
        if options.command == "reproduce":
            message += " Run the same command to resume."
        print(f"\n{message}", file=sys.stderr)
        return _EXIT_INTERRUPTED
    except (OSError, ValueError) as error:
        print(f"symreg: error: {error}", file=sys.stderr)
        return _EXIT_ERROR
    return _EXIT_SUCCESS


def _run_demo_command(options: argparse.Namespace) -> str:
    from .papers.demo import run_demo  # Imports PennyLane, which `--help` should not wait for.

    return run_demo(options.out, progress=not options.quiet)


def _run_reproduce_command(options: argparse.Namespace) -> str:
    output_directory = reproduce(
        options.paper,
        out=options.out,
        quick=options.quick,
        n_jobs=options.jobs,
        data=options.data,
        progress=not options.quiet,
    )
    report_path = output_directory / "report.md"
    return f"Tables and figures are in {output_directory}. Start with {report_path}."


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="symreg", description="Data-symmetry regularisation and QCNN search for PennyLane."
    )
    parser.add_argument("--version", action="version", version=version("pennylane-symreg"))
    subparsers = parser.add_subparsers(title="commands", dest="command", required=True)

    demo_help = "discover a symmetry, and search a QCNN; needs no network"
    demo_parser = subparsers.add_parser("demo", help=demo_help, description=demo_help)
    demo_parser.set_defaults(handler=_run_demo_command)
    demo_parser.add_argument(
        "--out", type=Path, default="symreg-demo.png", help="figure path (default: %(default)s)"
    )

    reproduce_help = "run a paper's experiments, or resume them, and write tables and figures"
    reproduce_parser = subparsers.add_parser(
        "reproduce", help=reproduce_help, description=reproduce_help
    )
    reproduce_parser.set_defaults(handler=_run_reproduce_command)
    _add_reproduce_arguments(reproduce_parser)

    for subparser in (demo_parser, reproduce_parser):
        subparser.add_argument("--quiet", action="store_true", help="hide the progress bars")
    return parser


def _add_reproduce_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paper", choices=PAPERS)
    parser.add_argument("--out", type=Path, help="output directory (default: results/PAPER)")
    parser.add_argument("--quick", action="store_true", help="only check that everything runs")
    parser.add_argument(
        "--jobs", type=int, default=-1, help="worker processes (default: all cores)"
    )
    parser.add_argument(
        "--data",
        type=Path,
        help="directory of the image data sets (default: $SYMREG_DATA, or download)",
    )
