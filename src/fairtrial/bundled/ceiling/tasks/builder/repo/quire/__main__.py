import argparse
import sys
from datetime import date
from pathlib import Path

from .build import build
from .publish import publish
from .site import Site
from .util import SiteError


def main() -> int:
    parser = argparse.ArgumentParser(prog="quire")
    commands = parser.add_subparsers(dest="command", required=True)
    building, publishing = commands.add_parser("build"), commands.add_parser("publish")
    for command in building, publishing:
        command.add_argument("site", type=Path)
        command.add_argument("--today", type=date.fromisoformat, default=date.today())
    building.add_argument("--drafts", action="store_true")
    building.add_argument("--clean", action="store_true")
    building.add_argument("--only", metavar="PREFIX")
    publishing.add_argument("dest", type=Path)
    args = parser.parse_args()
    root = args.site.resolve()
    try:
        if args.command == "build":
            build(Site(root, args.today, args.drafts), args.only, args.clean)
        else:
            build(Site(root, args.today))
            publish(root, args.dest.resolve())
    except (SiteError, OSError, UnicodeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
