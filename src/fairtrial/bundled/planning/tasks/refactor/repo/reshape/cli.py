"""The command line."""

import argparse
import contextlib
import io
import json
import keyword
import shlex
import sys
from pathlib import Path

from . import history
from .errors import Refused, UsageError
from .rename import rename
from .source import Source, split_lines


def identifier(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise ValueError(text)
    return text


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="reshape")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("batch")
    commands.add_parser("undo").add_argument("file", type=Path)
    refactoring = argparse.ArgumentParser(add_help=False)
    refactoring.add_argument("file", type=Path)
    refactoring.add_argument("--diff", action="store_true")

    command = commands.add_parser("rename", parents=[refactoring])
    command.add_argument("function")
    command.add_argument("old")
    command.add_argument("new", type=identifier)
    command.set_defaults(plan=lambda source, args: rename(source, args.function, args.old, args.new))
    return parser


def refactor(args: argparse.Namespace) -> None:
    source = Source(args.file)
    data = source.edited(args.plan(source, args))
    if args.diff:
        from difflib import unified_diff

        after = split_lines(data.decode(source.encoding))
        sys.stdout.writelines(unified_diff(source.lines, after, str(args.file), str(args.file)))
    else:
        history.commit(args.file, source.data, data)


def batch(parser: argparse.ArgumentParser) -> None:
    for line in sys.stdin:
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = run(parser, line)
        print(json.dumps({"status": status, "stdout": out.getvalue(), "stderr": err.getvalue()}), flush=True)


def run(parser: argparse.ArgumentParser, words: str | list[str]) -> int:
    try:
        args = parser.parse_args(shlex.split(words) if isinstance(words, str) else words)
        if args.command == "batch":
            batch(parser)
        elif args.command == "undo":
            history.undo(args.file)
        else:
            refactor(args)
    except SystemExit as stop:
        return 2 if stop.code else 0
    except (Refused, UsageError) as error:
        print(f"reshape: {error}", file=sys.stderr)
        return 1 if isinstance(error, Refused) else 2
    except Exception as error:
        print(f"reshape: internal error: {error!r}", file=sys.stderr)
        return 3
    return 0


def main() -> int:
    return run(build_parser(), sys.argv[1:])
