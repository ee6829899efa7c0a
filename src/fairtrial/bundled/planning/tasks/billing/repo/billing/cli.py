"""The command line."""

import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from datetime import date

from . import catalogue, reports, store, subscriptions
from .invoicing import catch_up
from .model import Book, Refused, find


def natural(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def run(book: Book, a: Namespace) -> None:
    for sub in book.subscriptions.values():
        catch_up(book, sub, a.on)


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="billing")
    parser.add_argument("--book", default="book.json")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, action: Callable[[Book, Namespace], object], *words: str) -> ArgumentParser:
        """Each word is a positional argument or a required date option."""
        p = commands.add_parser(name)
        p.set_defaults(action=action)
        for word in words:
            if word.startswith("--"):
                p.add_argument(word, dest="start" if word == "--from" else None, type=date.fromisoformat, required=True)
            else:
                p.add_argument(word)
        return p

    p = command("plan", catalogue.add_plan, "id")
    p.add_argument("--price", type=natural, required=True)
    p.add_argument("--currency", default="EUR")
    p.add_argument("--months", type=positive, default=1)
    p.add_argument("--account", default="sales")
    for flag in ("--trial-days", "--included", "--overage"):
        p.add_argument(flag, type=natural, default=0)
    p = command("coupon", catalogue.add_coupon, "id")
    p.add_argument("--percent", type=natural, default=0)
    p.add_argument("--amount", type=natural, default=0)
    p.add_argument("--periods", type=positive)
    p.add_argument("--plans", nargs="+", default=[])
    p = command("customer", catalogue.add_customer, "id")
    p.add_argument("--currency", default="EUR")
    p.add_argument("--tax", type=natural, default=0)
    command("price", catalogue.set_price, "id", "--from").add_argument("value", type=natural)
    command("tax", catalogue.set_tax, "id", "--from").add_argument("value", type=natural)

    p = command(
        "subscribe",
        lambda b, a: subscriptions.subscribe(b, a.sub, a.customer, a.plan, a.seats, a.coupon, a.on),
        *("sub", "customer", "plan", "--on"),
    )
    p.add_argument("--seats", type=positive, default=1)
    p.add_argument("--coupon")
    p = command("seats", lambda b, a: subscriptions.set_seats(b, a.sub, a.seats, a.on), "sub", "--on")
    p.add_argument("seats", type=positive)
    p = command("pause", lambda b, a: subscriptions.pause(b, a.sub, a.start, a.until, a.on), "sub", "--from", "--on")
    p.add_argument("--until", type=date.fromisoformat, required=True)
    command("resume", lambda b, a: subscriptions.resume(b, a.sub, a.on), "sub", "--on")
    p = command("cancel", lambda b, a: subscriptions.cancel(b, a.sub, a.now, a.on), "sub", "--on")
    p.add_argument("--now", action="store_true")
    p = command("usage", lambda b, a: subscriptions.record_usage(b, a.sub, a.units, a.day), "sub", "--day")
    p.add_argument("units", type=positive)
    command("run", run, "--on")

    command("invoices", lambda b, a: b.invoices_of(find(b.subscriptions, a.sub, "subscription")), "sub")
    command("balance", lambda b, a: find(b.customers, a.id, "customer").balance, "id")
    command("mrr", lambda b, a: reports.mrr(b, a.on), "--on")
    command("ledger", lambda b, a: reports.ledger(b))
    commands.add_parser("batch")
    return parser


def execute(path: str, args: Namespace) -> object:
    """Reports return their result. Other actions return nothing, and change the book."""
    book = store.load(path)
    before = len(book.invoices)
    if (report := args.action(book, args)) is not None:
        return report
    store.save(path, book)
    return book.invoices[before:]


def batch_line(parser: ArgumentParser, path: str, line: str) -> dict[str, object]:
    try:
        args = parser.parse_args(shlex.split(line))
    except (SystemExit, ValueError):
        return {"exit": 2, "error": "bad syntax"}
    try:
        if args.command == "batch":
            raise Refused("batches do not nest")
        return {"exit": 0, "output": execute(path, args)}
    except Refused as error:
        return {"exit": 1, "error": str(error)}


def main(argv: list[str]) -> int:
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.command == "batch":
        for line in filter(str.strip, sys.stdin):
            print(store.dumps(batch_line(parser, args.book, line)))
        return 0
    try:
        print(store.dumps(execute(args.book, args)))
    except Refused as error:
        print(f"billing: {error}", file=sys.stderr)
        return 1
    return 0
