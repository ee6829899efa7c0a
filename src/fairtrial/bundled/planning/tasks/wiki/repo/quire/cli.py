"""The command line."""

import argparse
import io
import json
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, redirect_stdout
from datetime import UTC, datetime
from functools import cache

from . import access, journal, pages, render, schedule
from .errors import Denied, NotFound, WikiError
from .export import export
from .store import Page, Wiki
from .titles import parse

ADMIN_ONLY = {"allow", "approve", "front", "publish", "export"}


def moment(text: str) -> str:
    return datetime.fromisoformat(text).strftime("%Y-%m-%dT%H:%M")


@cache
def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="wiki.py")
    top.add_argument("--root", default="data")
    top.add_argument("--user", default="guest")
    top.add_argument("--now", type=moment)
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, *titles: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name)
        for title in titles:
            sub.add_argument(title, type=parse)
        return sub

    for name in ("list", "changes", "digest", "pending", "publish", "batch"):
        command(name)
    for name in ("history", "delete", "restore", "backlinks", "watch", "approve", "front"):
        command(name, "title")
    for name in ("attach", "file"):
        command(name, "title").add_argument("name")
    edit = command("edit", "title")
    edit.add_argument("-m", dest="summary", default="")
    edit.add_argument("--at", type=moment)
    allow = command("allow", "title")
    allow.add_argument("right", choices=["read", "write"])
    allow.add_argument("users", nargs="+")
    command("show").add_argument("title", nargs="?", type=parse)
    command("raw", "title").add_argument("--rev", type=int)
    command("revert", "title").add_argument("rev", type=int)
    command("export").add_argument("folder")
    return top


def lines(items: Iterable[str]) -> str:
    return "".join(f"{item}\n" for item in items)


def readable(wiki: Wiki) -> list[Page]:
    return [page for page in wiki.pages.all() if access.may(wiki, "read", page["title"])]


def query(wiki: Wiki, args: argparse.Namespace) -> str:
    match args.command:
        case "show":
            return render.Renderer(wiki).page(args.title or wiki.load("site", {}).get("front", "Home"))
        case "raw":
            page = pages.read(wiki, args.title)
            return (page["revisions"][-1] if args.rev is None else pages.revision(page, args.rev))["text"]
        case "history":
            revisions = enumerate(pages.read(wiki, args.title)["revisions"], 1)
            return lines(f"{number}\t{rev['time']}\t{rev['user']}\t{rev['summary']}" for number, rev in revisions)
        case "file":
            files = pages.read(wiki, args.title)["files"]
            if args.name not in files:
                raise NotFound(f"no such file: {args.name}")
            return files[args.name]
        case "list":
            return lines(page["title"] for page in readable(wiki))
        case "backlinks":
            return lines(page["title"] for page in readable(wiki) if args.title in render.uses(wiki, page["title"]))
        case "changes" | "digest":
            changes = journal.visible(wiki) if args.command == "changes" else journal.digest(wiki)
            return lines("\t".join((c["time"], c["user"], c["action"], c["title"], c["summary"])) for c in changes)
        case "pending":
            return lines(page["title"] for page in readable(wiki) if pages.is_pending(page))
    raise ValueError(args.command)


def administer(wiki: Wiki, args: argparse.Namespace) -> str:
    if wiki.user != "admin":
        raise Denied(f"only admin may {args.command}")
    match args.command:
        case "allow":
            access.set_rule(wiki, args.title, args.right, args.users)
            journal.record(wiki, "allow", args.title, args.right)
        case "approve":
            pages.approve(wiki, args.title)
        case "front":
            wiki.save("site", wiki.load("site", {}) | {"front": args.title})
        case "publish":
            return lines(schedule.publish(wiki))
        case "export":
            export(wiki, args.folder)
    return ""


def run(wiki: Wiki, args: argparse.Namespace, stdin: Callable[[], str]) -> str:
    if args.command in ADMIN_ONLY:
        return administer(wiki, args)
    match args.command:
        case "edit" if args.at:
            schedule.add(wiki, args.title, stdin(), args.summary, args.at)
        case "edit":
            pages.edit(wiki, args.title, stdin(), args.summary)
        case "revert":
            pages.revert(wiki, args.title, args.rev)
        case "delete":
            pages.delete(wiki, args.title)
        case "restore":
            pages.restore(wiki, args.title)
        case "attach":
            pages.attach(wiki, args.title, args.name, stdin())
        case "watch":
            journal.watch(wiki, args.title)
        case "batch":
            batch()
        case _:
            return query(wiki, args)
    return ""


def batch() -> None:
    for line in sys.stdin:
        request = json.loads(line)
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            code = main(request["args"], io.StringIO(request.get("stdin", "")).read)
        print(json.dumps({"code": code, "out": out.getvalue(), "err": err.getvalue()}), flush=True)


def main(argv: list[str], stdin: Callable[[], str] = sys.stdin.read) -> int:
    try:
        args = parser().parse_args(argv)
        wiki = Wiki(args.root, args.user, args.now or moment(datetime.now(UTC).isoformat()))
        sys.stdout.write(run(wiki, args, stdin))
    except WikiError as error:
        print(f"wiki.py: {error}", file=sys.stderr)
        return error.code
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0
