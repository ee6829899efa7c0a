"""Reads a repository's changes, newest first. Nothing here writes to it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fairtrial.core.errors import BadInput
from fairtrial.core.text import shorten_to_line
from fairtrial.trees.git import GitFailed, run_git

_COMMITS_PER_PAGE = 500
_MAX_SHORT_BRANCH_COMMITS = 10
_LONG_LIVED_BRANCH_MERGE = re.compile(
    r"Merge (remote-tracking |tag |branch '(main|master|trunk|dev|develop|next|release[^']*)')"
)


@dataclass(frozen=True)
class Commit:
    hash: str
    parents: tuple[str, ...]
    date: str
    message: str

    @property
    def subject(self) -> str:
        return shorten_to_line(self.message.strip().partition("\n")[0], 200)


class MinedRepository:
    def __init__(self, place: Path, path: str) -> None:
        if not place.is_dir():
            raise BadInput(f"{place} is not a folder. Name a git repository on this machine: clone it first.")
        try:
            bare, shallow, prefix = self._query_layout(place)
        except GitFailed as error:
            raise BadInput(f"{place} is not a git repository that can be read ({error}).") from None
        self.root = place.resolve()
        if bare == "false" and prefix:
            self.root = self.root.parents[prefix.count("/") - 1]
        self.is_shallow = shallow == "true"
        self.path = os.path.normpath(prefix + path.strip("/")).removeprefix("./")
        self.path = "" if self.path == "." else self.path
        self.head = self._try_git("rev-parse", "--verify", "HEAD^{commit}")
        if not self.head:
            raise BadInput(f"{place} has no commits yet, so there is nothing to mine.")
        if self.path and self._try_git("cat-file", "-t", f"{self.head}:{self.path}") != "tree":
            raise BadInput(f"--path: the newest commit has no folder '{self.path}'. Name it from the top of {place}.")
        if self._try_git("config", "--get-regexp", r"^remote\..*\.promisor$", "true"):
            raise BadInput(
                f"{place} is a partial clone, and reading its history would download files into it. "
                "Clone it again without --filter."
            )

    @staticmethod
    def _query_layout(place: Path) -> list[str]:
        asked = ("--is-bare-repository", "--is-shallow-repository", "--show-prefix")
        return os.fsdecode(run_git(place, "rev-parse", *asked)).split("\n")[:3]

    def _try_git(self, *arguments: str) -> str:
        with suppress(GitFailed):
            return run_git(self.root, *arguments).decode(errors="replace").strip()
        return ""

    def walk_commits(self) -> Iterator[Commit]:
        """A short branch is one change, since its fix and its tests are often in different commits."""
        pending = [self._walk_first_parents(self.head)]
        while pending:
            commit = next(pending[-1], None)
            if commit is None:
                pending.pop()
            elif len(commit.parents) < 2:
                yield commit
            else:
                span = f"{commit.parents[0]}..{commit.parents[1]}"
                own = self._list_commits("--no-merges", f"--max-count={_MAX_SHORT_BRANCH_COMMITS + 1}", span)
                if len(own) > _MAX_SHORT_BRANCH_COMMITS or _LONG_LIVED_BRANCH_MERGE.match(commit.message):
                    pending.append(self._walk_first_parents(span))
                else:
                    yield replace(commit, message=_build_merge_message(commit, own[::-1]))

    def count_changed_lines(self, commit: Commit) -> dict[str, int]:
        """By path. A binary file counts as one line."""
        listing = run_git(
            self.root, "diff-tree", "-r", "-z", "--numstat", "--no-renames", commit.parents[0], commit.hash
        )
        rows = (row.split(b"\t", 2) for row in listing.split(b"\0") if row)
        return {os.fsdecode(path): 1 if more == b"-" else int(more) + int(fewer) for more, fewer, path in rows}

    def _walk_first_parents(self, span: str) -> Iterator[Commit]:
        within = [f":(top,literal){self.path}"] if self.path else []
        skipped = 0
        while page := self._list_commits(
            "--first-parent", f"--skip={skipped}", f"--max-count={_COMMITS_PER_PAGE}", span, "--", *within
        ):
            skipped += len(page)
            yield from page

    def _list_commits(self, *arguments: str) -> list[Commit]:
        # Plumbing, which no setting of the user's can dress up.
        text = run_git(self.root, "rev-list", "--encoding=UTF-8", "--format=%P%n%cI%n%B%x00", *arguments)
        rows = (row.lstrip("\n").split("\n", 3) for row in text.decode(errors="replace").split("\0")[:-1])
        return [Commit(head.split()[1], tuple(parents.split()), date, body) for head, parents, date, body in rows]


def _build_merge_message(merge: Commit, own: list[Commit]) -> str:
    """The title of the pull request, where the host kept it, and then what its commits said."""
    subject, _, body = merge.message.strip().partition("\n")
    title = body if re.match(r"Merged? ", subject) else merge.message
    title = re.sub(r"(?m)^(#|See merge request ).*$", "", title).strip()
    messages = [commit.message.strip() for commit in own]
    if title and not any(message.startswith(title.rstrip("…")) for message in messages):
        messages.insert(0, title)
    return "\n\n".join(dict.fromkeys(messages)) or merge.message
