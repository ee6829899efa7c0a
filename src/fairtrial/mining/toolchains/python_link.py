"""Writes the steps of `setup` that make a Python project importable from the tree, without seeing its source."""

import shlex
from collections.abc import Iterator

from fairtrial.mining.toolchains.python_manifests import PythonProject
from fairtrial.mining.toolchains.python_offline import format_write


def list_link_steps(project: PythonProject) -> Iterator[str]:
    """Yield the commands that install a project's metadata, its programs and the path of its source, and no code.

    That is all that an editable install leaves, and it can be written without the source. It also stands in for the
    project wherever a dependency asks for it, so that no release of it is fetched.
    """
    stem = f"{project.name.replace('-', '_')}-{project.version}"
    metadata = ["Metadata-Version: 2.1", f"Name: {project.name}", f"Version: {project.version}"]
    metadata += [f"Requires-Dist: {line}" for line in project.dependencies]
    entry_points = []
    for group, table in project.entry_points.items():
        entry_points += [
            f"[{group}]",
            *(f"{name} = {value}" for name, value in table.items() if isinstance(value, str)),
        ]
    files = {
        "METADATA": metadata,
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": list(filter(str.isprintable, entry_points)),
    }
    files["RECORD"] = [f"{stem}.pth,,", *(f"{stem}.dist-info/{name},," for name in (*files, "RECORD"))]
    info, wheel = f'"$TMPDIR/{stem}.dist-info"', f"$TMPDIR/{stem}-py3-none-any.whl"
    yield f"mkdir -p {info}"
    for name, lines in files.items():
        yield format_write(f"{info}/{name}", "".join(f"{line}\n" for line in lines))
    yield f"""printf '%s\\n' "$PWD"/{shlex.quote(project.import_folder)} > "$TMPDIR/{stem}.pth\""""
    yield f'python3 -m zipfile -c "{wheel}" {info} "$TMPDIR/{stem}.pth"'
    yield f'"$uv" pip install -q --no-deps "{wheel}"'
    yield f'echo "{project.name} @ file://{wheel}" >> "$TMPDIR/local.txt"'
