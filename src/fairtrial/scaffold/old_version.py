"""Reads the version of a treatment that `init --against` names: another path, or the same path at a git revision."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fairtrial.core.disk import scratch_folder
from fairtrial.core.errors import BadInput
from fairtrial.scaffold.reading import TreatmentReader, find_given_path
from fairtrial.scaffold.treatment import Treatment
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.git import GitFailed, find_repository_root, read_commit_tree, run_git


def read_old_version(against: str, new: Path, repo: Path | None, reader: TreatmentReader) -> Treatment:
    """Read the treatment at the path `against` or, if there is none, the one at `new` as of that git revision."""
    reader = replace(reader, flag="--against")
    if old := find_given_path(Path(against), repo):
        return replace(reader, hidden=[*reader.hidden, *_move_paths(reader.hidden, new, old)]).read(old)
    repository, inner = _locate_in_repository(new)
    if repository is None:
        raise BadInput(f"--against: there is no path {against}, and {new} is in no git repository. Fix the path.")
    try:
        commit = run_git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{against}^{{commit}}")
    except GitFailed:
        raise BadInput(
            f"--against: '{against}' is neither a path nor a revision of {repository}. "
            "Name the old version's file or folder, or a branch, tag or commit."
        ) from None
    with scratch_folder() as work:
        # The whole commit, since imports and links may lead anywhere in it.
        tree = read_commit_tree(repository, commit.decode().strip(), "", reader.blobs)
        root = checkout_tree(tree, work.resolve() / repository.name, reader.blobs)
        (root / ".git").mkdir()  # which marks the top of the project
        if not (root / inner).exists():
            raise BadInput(
                f"--against: {repository} has no {inner} at {against}. If it was elsewhere, copy that version out and "
                "name the copy. If it is new, leave out --against to compare it with nothing."
            )
        try:
            found = replace(reader, hidden=_move_paths(reader.hidden, repository, root)).read(root / inner)
        except BadInput as error:
            raise BadInput(str(error).replace(f"{root}/", f"{against}:").replace(str(root), against)) from None
    return replace(found, origins=tuple(_move_paths(found.origins, root, repository)))


def _locate_in_repository(path: Path) -> tuple[Path | None, Path]:
    """Return the repository that holds `path`, and its path there. An installed skill is often a link into one."""
    for place in (path.parent.resolve() / path.name, path.resolve()):
        is_own_top = place.is_dir() and not place.is_symlink()
        repository = find_repository_root(place if is_own_top else place.parent)
        if repository and Path(os.path.realpath(path)).is_relative_to(repository):
            return repository, place.relative_to(repository)
    return None, path


def _move_paths(paths: Sequence[Path], source: Path, target: Path) -> list[Path]:
    source, target = source.resolve(), target.resolve()
    return [target / path.relative_to(source) for path in paths if path.is_relative_to(source)]
