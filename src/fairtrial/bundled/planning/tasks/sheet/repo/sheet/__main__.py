import sys
from pathlib import Path

from .commands import execute
from .grid import Refused
from .store import Book


def main(args: list[str]) -> int:
    if not args:
        print("usage: python -m sheet BOOK [COMMAND ...]", file=sys.stderr)
        return 2
    try:
        book = Book(Path(args[0]))
    except (OSError, ValueError, KeyError, TypeError) as error:
        print(f"error: cannot open {args[0]}: {error}", file=sys.stderr)
        return 1
    status = 0
    for line in [" ".join(args[1:])] if args[1:] else sys.stdin:
        try:
            if line.strip():
                execute(book, line.strip())
        except Refused as error:
            print(f"error: {error}", file=sys.stderr)
            status = 1
    book.save()
    return status


sys.exit(main(sys.argv[1:]))
