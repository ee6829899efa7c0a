"""Runs git to read a commit, create a repository or apply a patch, and handles its conversion of line endings."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from fairtrial.core.errors import BadInput
from fairtrial.core.hashing import digest
from fairtrial.core.text import format_count, join_names, output_tail
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.scan import check_input_size
from fairtrial.trees.tree import EMPTY_FOLDER, Tree, TreeEntry, is_safe_relative_path

INITIAL_COMMIT_TIME = 1577836800  # the start of 2020
_COMMIT_DATE = f"@{INITIAL_COMMIT_TIME} +0000"
_USER_CONFIG = "[user]\n\tname = Developer\n\temail = developer@example.invalid\n"
_NO_GC_CONFIG = "[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n"
_KIND_BY_MODE: dict[bytes, Literal["link", "exec"]] = {b"120000": "link", b"100755": "exec"}


class GitFailed(BadInput):
    """Raised when a git command fails, with the end of its error output."""


def run_git(
    folder: Path, *arguments: str, stdin: bytes = b"", ours: bool = False, variables: Mapping[str, str] | None = None
) -> bytes:
    """Run git in `folder` and return its output. With `ours`, ignore the operator's git settings and hooks."""
    command, env = ["git", "-C", str(folder), *arguments], _git_environment(folder, ours) | dict(variables or {})
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, env=env, start_new_session=True, check=False)
    except FileNotFoundError:
        raise BadInput("git is not installed. Install it, for instance: sudo apt-get install git") from None
    if done.returncode:
        raise GitFailed(output_tail(done.stderr) or f"git {arguments[0]} failed")
    return done.stdout


def _git_environment(folder: Path, ours: bool) -> dict[str, str]:
    # Inside a git hook, GIT_DIR and its like would point every call at the operator's repository.
    keep = () if ours else ("GIT_CONFIG", "GIT_SSH", "GIT_SSL", "GIT_ASKPASS")
    env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k.startswith(keep)}
    if ours:
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "XDG_CONFIG_HOME": os.devnull}
        env |= {"GIT_AUTHOR_DATE": _COMMIT_DATE, "GIT_COMMITTER_DATE": _COMMIT_DATE}
        env |= {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
    return env


def find_repository_root(folder: Path) -> Path | None:
    """Return the top folder of the git repository that contains `folder`, or None."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def read_commit_tree(repository: Path, commit: str, path: str, blobs: BlobStore) -> Tree:
    """Store the files under `path` at a commit as a tree. Unlike in `git archive`, no attribute can alter them."""
    listing = run_git(repository, "ls-tree", "-r", "-z", "-l", "--full-tree", "--end-of-options", f"{commit}:{path}")
    rows = [(*head.split(), name) for head, name in (r.split(b"\t", 1) for r in listing.split(b"\0") if r)]
    files = [row for row in rows if row[1] == b"blob"]
    check_input_size(f"{commit}:{path}", len(files), sum(int(row[3]) for row in files))
    # A submodule's files are not in the commit.
    tree = {os.fsdecode(row[4]): EMPTY_FOLDER for row in rows if row[1] != b"blob"}
    with tempfile.TemporaryFile() as wanted:
        wanted.write(b"".join(row[2] + b"\n" for row in files))
        wanted.seek(0)
        command = ["git", "-C", str(repository), "cat-file", "--batch"]
        env = _git_environment(repository, ours=False)
        with subprocess.Popen(command, stdin=wanted, stdout=subprocess.PIPE, env=env) as reader:
            assert reader.stdout
            for mode, _, _, size, name in files:
                if reader.stdout.readline().split()[-1:] != [size]:
                    raise GitFailed(f"the content of {os.fsdecode(name)} is missing from the repository")
                blob = blobs.put(reader.stdout.read(int(size) + 1)[:-1])
                tree[os.fsdecode(name)] = TreeEntry(_KIND_BY_MODE.get(mode, "file"), blob)
    return {name: tree[name] for name in tree if is_safe_relative_path(name) and ".git" not in name.split("/")}


def init_repository(folder: Path) -> None:
    """Turn `folder` into a new git repository with one commit, which says nothing of its origin."""
    run_git(
        folder,
        "-c",
        "init.defaultRefFormat=files",
        "init",
        "--quiet",
        "--template=",
        "--initial-branch=main",
        ours=True,
    )
    with (folder / ".git/config").open("a") as config:
        config.write(_USER_CONFIG + _NO_GC_CONFIG)
    # One pack file copies far faster than an object for each file.
    packed = ("-c", "core.bigFileThreshold=1", "-c", "core.logAllRefUpdates=false")
    run_git(folder, *packed, "add", "--all", "--force", ours=True)
    run_git(folder, *packed, "commit", "--quiet", "--allow-empty", "--message=Initial commit", ours=True)
    run_git(folder, "repack", "-d", "-n", "-q", ours=True)  # its trees, which are loose
    # Every trial would copy and delete these, and git makes each again when it needs it.
    (folder / ".git/COMMIT_EDITMSG").unlink(missing_ok=True)
    for name in ("objects/info", "refs/tags"):
        with suppress(OSError):
            (folder / ".git" / name).rmdir()


def amend_initial_commit(folder: Path, original: Path, paths: Sequence[str]) -> None:
    """Replace the one commit in `folder` with one that has the files at `paths` as they are now.

    `folder` is a copy of the repository `original`, or the upper folder of an overlay on it, and alone is written to.
    """
    own = folder / ".git"
    (own / "objects").mkdir(parents=True, exist_ok=True)
    (own / "refs/heads").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(original / ".git/index", own / "index")
    variables = {
        "GIT_DIR": str(original / ".git"),
        "GIT_WORK_TREE": str(folder),
        "GIT_INDEX_FILE": str(own / "index"),
        "GIT_OBJECT_DIRECTORY": str(own / "objects"),
        "GIT_ALTERNATE_OBJECT_DIRECTORIES": json.dumps(str(original / ".git/objects"), ensure_ascii=False),  # quoted
    }

    def git(*arguments: str) -> str:
        return run_git(folder, *arguments, ours=True, variables=variables).decode().strip()

    git("update-index", "--add", "--", *paths)
    commit = git("commit-tree", "-m", "Initial commit", git("write-tree"))
    (own / "refs/heads/main").write_text(f"{commit}\n")


def apply_patch(folder: Path, patch: bytes) -> None:
    """Apply a patch to the files in `folder`. Raise GitFailed if it does not apply."""
    run_git(folder, "apply", "--whitespace=nowarn", "-", stdin=patch, ours=True)


def disable_line_ending_conversion(folder: Path) -> None:
    """Write a .gitattributes that stops git converting line endings, unless the folder has its own git rules."""
    if not any((folder / name).exists() for name in (".gitattributes", ".git")):
        (folder / ".gitattributes").write_bytes(
            b"# Inputs are frozen by their hash, so git must not convert their line endings.\n* -text\n"
        )


def differs_only_in_line_endings(data: bytes, frozen: str) -> bool:
    """Return whether `data` fails to match the hash `frozen` only because its line endings were converted."""
    unix = data.replace(b"\r\n", b"\n")
    return frozen != digest(data) and frozen in (digest(unix), digest(unix.replace(b"\n", b"\r\n")))


def explain_line_ending_change(names: Sequence[str]) -> str:
    """Return the message that git has converted the line endings of frozen files, with the remedy."""
    return (
        f"Only the line endings have changed in {format_count(len(names), 'file')}, as when git converts them. "
        "Convert them back, or clone again with `git clone -c core.autocrlf=false`. To prevent it, the author can put "
        "`* -text` in a .gitattributes beside experiment.toml, run `git add --renormalize .` and commit. "
        f"See {join_names(names, 2)}."
    )
