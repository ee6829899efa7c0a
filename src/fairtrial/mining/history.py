"""Reads a git repository's commits without writing to it, and rejects those that could never be a task.

A merged branch of over 10 commits is mined commit by commit. A shallow clone works.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fairtrial.core.errors import BadInput
from fairtrial.core.text import format_count, shorten_to_line
from fairtrial.mining.change import filter_under, is_source_path, is_test_path
from fairtrial.mining.results import CommitRejectedError
from fairtrial.trees.git import GitFailed, run_git

_COMMITS_PER_PAGE = 500
_MAX_SHORT_BRANCH_COMMITS = 10
_UPSTREAM_MERGE = re.compile(
    r"Merge (remote-tracking |tag |branch '(main|master|trunk|dev|develop|next|release[^']*|v?\d+\.[\dx.]+)')"
)
_MAX_SOURCE_FILES = 20
_MAX_SOURCE_LINES = 1000
_MAX_CHANGED_FILES = 200


@dataclass(frozen=True)
class Commit:
    """A git commit's hash, parents, date and message."""

    hash: str
    parents: tuple[str, ...]
    date: str
    message: str

    @property
    def subject(self) -> str:
        """The first line of the commit's message, shortened for display."""
        return shorten_to_line(self.message.strip().partition("\n")[0], 200)


class MinedRepository:
    """Read-only access to the history of the git repository that is being mined, or of one folder in it."""

    def __init__(self, folder: Path, path: str) -> None:
        if not folder.is_dir():
            raise BadInput(f"{folder} is not a folder. Name a git repository on this machine: clone it first.")
        queries = ("--is-bare-repository", "--is-shallow-repository", "--show-prefix")
        try:
            bare, shallow, prefix = os.fsdecode(run_git(folder, "rev-parse", *queries)).split("\n")[:3]
        except GitFailed as error:
            raise BadInput(f"{folder} is not a git repository that can be read ({error}).") from None
        self.root = folder.resolve()
        if bare == "false" and prefix:
            self.root = self.root.parents[prefix.count("/") - 1]
        self.is_shallow = shallow == "true"
        self.path = os.path.normpath(prefix + path.strip("/")).removeprefix("./")
        self.path = "" if self.path == "." else self.path
        self.head = self._try_git("rev-parse", "--verify", "HEAD^{commit}")
        if not self.head:
            raise BadInput(f"{folder} has no commits yet, so there is nothing to mine.")
        self.newest_date = self._list_commits("--max-count=1", self.head)[0].date
        if self.path and self._try_git("cat-file", "-t", f"{self.head}:{self.path}") != "tree":
            raise BadInput(f"--path: the newest commit has no folder '{self.path}'. Name it from the top of {folder}.")
        if self._try_git("config", "--get-regexp", r"^remote\..*\.promisor$", "true"):
            raise BadInput(
                f"{folder} is a partial clone, and reading its history would download files into it. "
                "Clone it again without --filter."
            )

    def _try_git(self, *arguments: str) -> str:
        """Return the output of a git command, or "" if it fails."""
        with suppress(GitFailed):
            return run_git(self.root, *arguments).decode(errors="replace").strip()
        return ""

    def walk_commits(self) -> Iterator[Commit]:
        """Yield the commits to try, newest first."""
        # A short merged branch is yielded as one commit, since its fix and its tests are often in different ones.
        # Each walk comes with the commits whose history an outer walk covers, so that no change is yielded twice.
        pending: list[tuple[Iterator[Commit], list[str]]] = [(self._walk_first_parents(self.head), [])]
        while pending:
            walk, covered = pending[-1]
            commit = next(walk, None)
            if commit is None:
                pending.pop()
            elif len(commit.parents) < 2:
                yield commit
            else:
                base, tip = f"^{commit.parents[0]}", commit.parents[1]
                branch = ("--no-merges", f"--max-count={_MAX_SHORT_BRANCH_COMMITS + 1}", base, tip)
                commits = self._list_commits(*branch)
                is_upstream = _UPSTREAM_MERGE.match(commit.message) or (
                    covered and self._list_commits(*branch, *covered) != commits
                )
                if is_upstream or len(commits) > _MAX_SHORT_BRANCH_COMMITS:
                    pending.append((self._walk_first_parents(tip, base, *covered), [base, *covered]))
                else:
                    yield replace(commit, message=_build_merge_message(commit, commits[::-1]))

    def count_changed_lines(self, commit: Commit) -> dict[str, int]:
        """Return how many lines the commit added or deleted in each file. A binary file counts as one line."""
        options = ("-r", "-z", "--numstat", "--no-renames")
        listing = run_git(self.root, "diff-tree", *options, commit.parents[0], commit.hash)
        rows = (row.split(b"\t", 2) for row in listing.split(b"\0") if row)
        return {os.fsdecode(path): 1 if added == b"-" else int(added) + int(deleted) for added, deleted, path in rows}

    def read_patch(self, commit: Commit) -> str:
        """Return the commit's changes as a patch with no lines of context."""
        options = ("-r", "-p", "-U0", "--no-renames", "--no-ext-diff", "--no-textconv")
        arguments = ("-c", "core.quotePath=false", "diff-tree", *options, commit.parents[0], commit.hash)
        return run_git(self.root, *arguments).decode(errors="replace")

    def _walk_first_parents(self, *revisions: str) -> Iterator[Commit]:
        within = [f":(top,literal){self.path}"] if self.path else []
        skipped = 0
        options = ("--first-parent", f"--max-count={_COMMITS_PER_PAGE}")
        while page := self._list_commits(*options, f"--skip={skipped}", *revisions, "--", *within):
            skipped += len(page)
            yield from page

    def _list_commits(self, *arguments: str) -> list[Commit]:
        # rev-list and not log, whose output the user's git settings can change.
        text = run_git(self.root, "rev-list", "--encoding=UTF-8", "--format=%P%n%cI%n%B%x00", *arguments)
        rows = (row.lstrip("\n").split("\n", 3) for row in text.decode(errors="replace").split("\0")[:-1])
        return [Commit(head.split()[1], tuple(parents.split()), date, body) for head, parents, date, body in rows]


def _build_merge_message(merge: Commit, commits: list[Commit]) -> str:
    """Return a merged branch's message: the pull request's title, if it was kept, and then its commits' messages."""
    subject, _, body = merge.message.strip().partition("\n")
    title = body if re.match(r"Merged? ", subject) else merge.message
    title = re.sub(r"(?m)^(#|See merge request ).*$", "", title).strip()
    messages = [commit.message.strip() for commit in commits]
    if title and not any(message.startswith(title.rstrip("…")) for message in messages):
        messages.insert(0, title)
    return "\n\n".join(dict.fromkeys(messages)) or merge.message


def find_reverted_hashes(commit: Commit) -> list[str]:
    """Return the hashes of the commits that this commit's message says it reverts."""
    return re.findall(r"This reverts commit ([0-9a-f]{40,64})", commit.message)


def reject_unsuitable_commit(
    commit: Commit, lines: Mapping[str, int], path: str, *, has_inline_tests: bool = False
) -> None:
    """Raise CommitRejectedError if a commit is a revert, is too large, or does not change both tests and source."""
    if re.match(r"revert\b", commit.subject, re.IGNORECASE):
        raise CommitRejectedError("it reverts another commit")
    own = filter_under(path, lines)
    has_tests, has_source = has_inline_tests or any(map(is_test_path, own)), any(map(is_source_path, own))
    if not (has_tests or has_source):
        raise CommitRejectedError("it changes only documents or lock files" if own else "it changes no file")
    if not (has_tests and has_source):
        raise CommitRejectedError("it changes tests but no source" if has_tests else "it changes no test")
    source = [lines[name] for name in lines if is_source_path(name)]
    if len(source) > _MAX_SOURCE_FILES or sum(source) > _MAX_SOURCE_LINES or len(lines) > _MAX_CHANGED_FILES:
        files = format_count(len(lines), "file")
        raise CommitRejectedError(f"it is too large: {files}, and {format_count(sum(source), 'line')} of source")
