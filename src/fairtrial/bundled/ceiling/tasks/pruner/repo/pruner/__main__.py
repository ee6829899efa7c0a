import argparse
import shutil
import sys
from pathlib import Path

from .project import Project, PrunerError
from .reach import Reach
from .rewrite import rewrite


def prune(source: Path, output: Path, entries: list[str], keeps: list[str]) -> None:
    if not source.is_dir():
        raise PrunerError(f"{source} is not a directory")
    if output.exists() or output.resolve().is_relative_to(source.resolve()):
        raise PrunerError(f"{output} must be a new directory outside {source}")
    project = Project(source, entries)
    reach = Reach(project)
    reach.run(keeps)
    modules = [project.module(name) for name in sorted(reach.loaded)]
    edited = {module.path: rewrite(module, reach) for module in modules if module.path}
    output.mkdir(parents=True)
    for path in [*edited, *project.data]:
        target = output / path.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(edited[path] if path in edited else path.read_bytes())
        shutil.copymode(path, target)
    for module in modules:
        if module.path is None:
            output.joinpath(*module.name.split(".")).mkdir(parents=True, exist_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="pruner", description="Copy an application without its unused code.")
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--entry", action="append", required=True)
    parser.add_argument("--keep", action="append", default=[])
    args = parser.parse_args()
    try:
        prune(args.source, args.output, args.entry, args.keep)
    except (PrunerError, OSError) as error:
        print(f"pruner: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
