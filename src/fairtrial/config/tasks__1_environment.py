"""Reads the keys that say what a task runs in."""

import os
from pathlib import Path

from fairtrial.config.schema import TaskFile
from fairtrial.config.sources import InputReader
from fairtrial.core.errors import BadInput
from fairtrial.model.experiment import Environment, ImageSource
from fairtrial.trees import tree as trees


def resolve_environment(keys: TaskFile, image: ImageSource | None, where: str) -> Environment:
    if keys.setup_files is not None and keys.setup is None:
        raise BadInput(f"{where}: setup_files says what setup may see, and there is no setup. Add it.")
    names = {"setup", "setup_files", "programs", "start", "cpus", "memory", "disk", "processes"}
    return Environment(image=image, **keys.model_dump(include=names))


def load_image(folder: Path, own: TaskFile, defaults: TaskFile, sources: InputReader) -> ImageSource | None:
    keys, base, where = own, folder, sources.relative_name(folder / "task.toml")
    if not (own.image or own.dockerfile):
        keys, base, where = defaults, sources.root, "experiment.toml: task_defaults"
    if keys.image and keys.dockerfile:
        raise BadInput(f"{where} has both image and dockerfile. Keep one.")
    if keys.dockerfile is None:
        return ImageSource(name=keys.image) if keys.image else None
    path = Path(os.path.abspath(base / os.path.expanduser(keys.dockerfile)))
    if not path.is_file():
        raise BadInput(f"{where}: dockerfile names {sources.relative_name(path)}, which is not a file. Fix the path.")
    if path.parent in (folder, sources.root) or any(path.is_relative_to(folder / n) for n in ("tests", "references")):
        raise BadInput(
            f"{where}: the folder of {sources.relative_name(path)} would go into the image, and hidden tests with it. "
            "Move the file to a folder of its own, such as environment/."
        )
    return image_from_dockerfile(
        sources.store_folder(sources.relative_name(path.parent), sources.root, f"{where}: dockerfile"),
        path.name,
        sources,
    )


def image_from_dockerfile(context: str, dockerfile: str, sources: InputReader) -> ImageSource:
    """The image that the file `dockerfile` builds in the stored folder `context`."""
    tree = trees.load_tree(context, sources.blobs)
    if dockerfile not in tree or tree[dockerfile].kind == "link":
        raise BadInput(f"{dockerfile} must be a plain file in its folder. Copy it there.")
    return ImageSource(context=trees.store_tree({**tree, "Dockerfile": tree[dockerfile]}, sources.blobs))
