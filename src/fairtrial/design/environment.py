"""Reads the keys that say what a task runs in."""

import os
from pathlib import Path

from fairtrial.core.errors import BadInput
from fairtrial.design.model import Environment, Image
from fairtrial.design.schema import TaskFile
from fairtrial.design.sources import Sources
from fairtrial.trees import tree as trees


def environment_of(keys: TaskFile, image: Image | None, where: str) -> Environment:
    if keys.setup_files is not None and keys.setup is None:
        raise BadInput(f"{where}: setup_files says what setup may see, and there is no setup. Add it.")
    names = {"setup", "setup_files", "programs", "start", "cpus", "memory", "disk", "processes"}
    return Environment(image=image, **keys.model_dump(include=names))


def read_image(folder: Path, own: TaskFile, defaults: TaskFile, sources: Sources) -> Image | None:
    keys, base, where = own, folder, sources.name(folder / "task.toml")
    if not (own.image or own.dockerfile):
        keys, base, where = defaults, sources.root, "experiment.toml: task_defaults"
    if keys.image and keys.dockerfile:
        raise BadInput(f"{where} has both image and dockerfile. Keep one.")
    if keys.dockerfile is None:
        return Image(name=keys.image) if keys.image else None
    path = Path(os.path.abspath(base / os.path.expanduser(keys.dockerfile)))
    if not path.is_file():
        raise BadInput(f"{where}: dockerfile names {sources.name(path)}, which is not a file. Fix the path.")
    if path.parent in (folder, sources.root) or any(path.is_relative_to(folder / n) for n in ("tests", "references")):
        raise BadInput(
            f"{where}: the folder of {sources.name(path)} would go into the image, and hidden tests with it. "
            "Move the file to a folder of its own, such as environment/."
        )
    return image_in(sources.folder(sources.name(path.parent), sources.root, f"{where}: dockerfile"), path.name, sources)


def image_in(context: str, dockerfile: str, sources: Sources) -> Image:
    """The image that the file `dockerfile` builds in the stored folder `context`."""
    tree = trees.load(context, sources.blobs)
    if dockerfile not in tree or tree[dockerfile].kind == "link":
        raise BadInput(f"{dockerfile} must be a plain file in its folder. Copy it there.")
    return Image(context=trees.store({**tree, "Dockerfile": tree[dockerfile]}, sources.blobs))
