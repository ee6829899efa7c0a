"""Agents that are published on PyPI, and the Python that they run on."""

import compileall
import json
import re
import sys
from collections.abc import Callable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fairtrial.agents.base import AgentPackage
from fairtrial.agents.installation_recipe import (
    CopyRecipe,
    FilesToCopy,
    find_on_path,
    read_script_head,
    run_host_command,
)
from fairtrial.core.errors import BadInput
from fairtrial.core.files import remove_folder

STARTER_SCRIPT = Path(__file__).with_name("installation_program.py")
_SKIPPED_STDLIB_FOLDERS = ("site-packages", "dist-packages", "test", "idlelib", "turtledemo")
_DESCRIBE_PYTHON_SCRIPT = """
import json, os, site, sys
print(json.dumps({
    "executable": os.path.realpath(sys._base_executable), "library": os.path.dirname(os.path.realpath(os.__file__)),
    "version": "%d.%d.%d" % sys.version_info[:3], "venv": sys.prefix != sys.base_prefix,
    "sites": [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages(),
}))
"""


def install_release(
    package: AgentPackage, version: str, draft: Path, environ: Mapping[str, str], say: Callable[[str], None]
) -> None:
    site, problems = draft / "site", []
    wanted = ["--target", str(site), f"{package.name}=={version}", *package.pins]
    # A release may not support the Python that fairtrial runs on.
    for python in filter(
        None, [Path(sys.executable), *(find_on_path(f"python3.{minor}", environ) for minor in (12, 11))]
    ):
        try:
            if uv := find_on_path("uv", environ):
                run_host_command(
                    [uv, "pip", "install", "-q", "--link-mode=copy", "--python", python, *wanted], environ, draft
                )
            else:
                run_host_command([python, "-m", "venv", draft / "pip"], environ)
                run_host_command([draft / "pip/bin/python", "-m", "pip", "install", "-q", *wanted], environ, draft)
                remove_folder(draft / "pip")
        except BadInput as error:
            problems.append(error)
            remove_folder(site)
            remove_folder(draft / "pip")
            continue
        if python == Path(sys.executable):  # the copy is read-only in a trial, so Python could not cache byte code
            compileall.compile_dir(site, quiet=2, ddir="site")
        _make_recipe(FilesToCopy(), package, _describe_python(python, environ), version).build(draft)
        return
    raise BadInput(f"Cannot install {package.name} {version}: {problems[0]}")


def make_local_copy_recipe(package: AgentPackage, program: Path, environ: Mapping[str, str]) -> CopyRecipe | None:
    """None if `program` is not a script of the Python package."""
    # Where the path is long or holds a space, installers write a shell line that starts Python.
    named = re.match(
        r"""#!/bin/sh\n'''exec' ["']?(/.*?/python[\d.]*)["' ]|#!(/.*/python[\d.]*)\s""", read_script_head(program)
    )
    if named is None:
        return None
    python = _describe_python(Path(named[1] or named[2]), environ)
    found = {
        canonicalize_name(each.name or ""): each
        for site in reversed(python["sites"])
        for each in metadata.distributions(path=[site])
    }
    main = found.get(canonicalize_name(package.name))
    if main is None:
        return None
    if json.loads(main.read_text("direct_url.json") or "{}").get("dir_info", {}).get("editable"):
        raise BadInput("it is an editable installation, whose code is elsewhere.")
    parts = FilesToCopy()
    if python["venv"]:  # whole, since people add plug-ins to a tool's environment
        parts.add("site", Path(str(main.locate_file(""))))
    else:
        for each in _collect_dependencies(package.name, dict(found.items()), python["version"]):
            for file in each.files or ():
                if ".." not in file.parts:
                    parts.add(f"site/{file}", Path(str(each.locate_file(file))))
    return _make_recipe(parts, package, python, main.version)


def _describe_python(python: Path, environ: Mapping[str, str]) -> dict[str, Any]:
    return dict(json.loads(run_host_command([python, "-E", "-c", _DESCRIBE_PYTHON_SCRIPT], environ, Path("/"))))


def _collect_dependencies(
    name: str, found: Mapping[Any, metadata.Distribution], version: str
) -> list[metadata.Distribution]:
    python = {"python_full_version": version, "python_version": version.rpartition(".")[0]}
    seen: set[tuple[str, str]] = set()
    pending = [(canonicalize_name(name), "")]
    while pending:
        key, extra = pending.pop()
        if key in found and (key, extra) not in seen:
            seen.add((key, extra))
            for need in map(Requirement, found[key].requires or ()):
                if not need.marker or need.marker.evaluate({**python, "extra": extra}):
                    pending += [(canonicalize_name(need.name), each) for each in ("", *need.extras)]
    return [found[key] for key in {key for key, _ in seen}]


def _make_recipe(parts: FilesToCopy, package: AgentPackage, python: Mapping[str, Any], version: str) -> CopyRecipe:
    executable, library = Path(python["executable"]), Path(python["library"])
    parts.add_interpreter("python", executable, sorted(library.glob("lib-dynload/*.so")))
    libraries = "python/lib" if any(name.startswith("python/lib/") for name in parts.files) else None
    parts.add(f"python/{library.parent.name}/{library.name}", library, _SKIPPED_STDLIB_FOLDERS)
    parts.add("start.py", STARTER_SCRIPT)
    return CopyRecipe(parts, [f"python/bin/{executable.name}", "-I", "./start.py", package.program], version, libraries)
