"""Makes the git tag of `freeze --tag`, which holds the ledger's head, and checks such tags.

The tag is annotated, and is named fairtrial/NAME-HASH. The index, the work tree and the branch are untouched. No tag is
made outside a repository, or once a trial has started.
"""

import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fairtrial.core.errors import BadInput
from fairtrial.publishing.verification import Verification
from fairtrial.record.folder import PREREGISTRATION_FILE, Record
from fairtrial.trees.git import GitFailed, find_repository_root, run_git

_TAG_PREFIX = "fairtrial/"
_TAG_MESSAGE = re.compile(r"^record: (.*)\nledger: (\d{1,12}) ([0-9a-f]{64})$", re.MULTILINE)


class RegistrationTag(NamedTuple):
    """A git tag that attests a frozen design, and the command that publishes it."""

    name: str
    push: str  # the command that publishes it


def require_repository(folder: Path) -> Path:
    """Return the root of the git repository that holds `folder`, or raise BadInput."""
    if root := find_repository_root(folder):
        return root
    raise BadInput(f"--tag needs a git repository, and {folder} is not in one. Run git init, or leave --tag out.")


def make_tag(record: Record) -> RegistrationTag:
    """Tag the ledger's head in git, on a commit of its own, so that pushing it publishes no branch and no suite."""
    root, ledger = require_repository(record.folder), record.ledger
    if any(attempt.purpose == "trial" for attempt in record.history.all_attempts()):
        raise BadInput("Trials have already run, so a tag can no longer show that the design came first.")
    label = re.sub(r"[^A-Za-z0-9]+", "-", record.history.registration.experiment.name).strip("-")[:60]
    name = f"{_TAG_PREFIX}{label or 'experiment'}-{ledger.head[:12]}"
    claim = f"record: {_quoted_record_path(record.folder, root)}\nledger: {ledger.length} {ledger.head}\n"
    message = f"Register an experiment before its trials\n\n{claim}".encode()
    content = {
        PREREGISTRATION_FILE: record.blobs.read(record.history.document),
        "ledger.head": f"{ledger.length} {ledger.head}\n".encode(),
    }
    try:
        if not run_git(root, "tag", "--list", name):
            rows = []
            for file, data in content.items():
                blob = run_git(root, "hash-object", "-w", "--stdin", stdin=data).strip()
                rows.append(b"100644 blob %s\t%s\n" % (blob, file.encode()))
            tree = run_git(root, "mktree", stdin=b"".join(rows)).decode().strip()
            commit = run_git(root, "commit-tree", tree, stdin=message).decode().strip()
            run_git(root, "tag", "--annotate", "--file=-", name, commit, stdin=message)
        remotes = run_git(root, "remote").decode(errors="replace").split()
    except GitFailed as error:
        raise BadInput(f"The design is frozen, but git could not tag it:\n{error}\nFix that and repeat this.") from None
    remote = remotes[0] if remotes and "origin" not in remotes else "origin"
    return RegistrationTag(name, shlex.join(["git", "push", remote, f"refs/tags/{name}"]))


def check_tags(folder: Path, hashes: Sequence[str], result: Verification) -> None:
    """Count the git tags that match a ledger's `hashes`, and report each tag of this record that does not."""
    if (root := find_repository_root(folder)) is None:
        return
    # In a stranger's repository, a missing object must not start a fetch by a command of theirs.
    command = ("-c", "protocol.allow=never", "for-each-ref", "--format=%(refname:strip=2)%00%(contents)%00")
    fields = run_git(root, *command, f"refs/tags/{_TAG_PREFIX}").decode(errors="replace").split("\0")
    for name, message in zip(map(str.strip, fields[::2]), fields[1::2], strict=False):
        if claim := _TAG_MESSAGE.search(message):
            path, number, head = claim[1], int(claim[2]), claim[3]
            if 0 < number <= len(hashes) and hashes[number - 1] == head:
                result.checked["git tags"] += 1
            elif path == _quoted_record_path(folder, root):
                result.add_problem(
                    f"The git tag {name} says that line {number} of this ledger had the hash {head}, and it does "
                    "not: the record was rewritten or begun again after it was tagged."
                )


def _quoted_record_path(folder: Path, root: Path) -> str:
    return json.dumps(folder.relative_to(root).as_posix())
