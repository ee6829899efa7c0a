"""What an agent said and did besides changing files: its reply, its commits and its use of tools."""

import json
import re
from dataclasses import dataclass
from itertools import chain

from fairtrial.core.values import Value
from fairtrial.model.experiment import Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import TreeEntry, load_tree, read_entry_text, store_tree

_REPLY_FILE, _COMMITS_FILE, _TOOL_USE_FILE = "reply.md", "commits.json", "tool-use.json"
_ACTIVITY_VARIABLE = re.compile("FAIRTRIAL_(REPLY|COMMITS)_FILE")


class ToolUse(Value):
    """The commands, tools and skills that a trial's transcripts show, each once."""

    commands: tuple[str, ...] = ()  # every shell command that ran, and its program's name alone
    tools: tuple[str, ...] = ()  # the tools, and the shell commands, whose calls worked
    skills: tuple[str, ...] = ()
    failed_tools: tuple[str, ...] = ()  # as `tools`, for the calls that ran and failed

    def merge(self, other: "ToolUse") -> "ToolUse":
        """Return what is in either."""
        return ToolUse(**{name: tuple(dict.fromkeys([*own, *getattr(other, name)])) for name, own in self})


@dataclass(frozen=True)
class Activity:
    """An agent's last message, commit messages and use of tools. None is not known, which is not the same as empty."""

    reply: str | None = None
    commits: tuple[str, ...] | None = None  # oldest first
    tool_use: ToolUse | None = None

    def format_commits(self) -> str:
        """Return the commit messages as one text, with a line of `---` between them."""
        return "---\n".join(f"{message}\n" for message in self.commits or ())


NO_ACTIVITY = Activity("", (), ToolUse())


def store_activity(activity: Activity, blobs: BlobStore) -> str:
    """Store a trial's activity as a small tree, so that it is kept and withheld as work is. Return its hash."""
    texts = {
        _REPLY_FILE: activity.reply,
        _COMMITS_FILE: json.dumps(activity.commits) if activity.commits else None,
        _TOOL_USE_FILE: json.dumps(activity.tool_use.to_json()) if activity.tool_use is not None else None,
    }
    files = {name: TreeEntry("file", blobs.put(text.encode(errors="replace"))) for name, text in texts.items() if text}
    return store_tree(files, blobs)


def load_activity(stored: str | None, blobs: BlobStore) -> Activity:
    """Load a trial's stored activity. Nothing is known of a trial that has none, such as one of the first release."""
    if stored is None:
        return Activity()
    files = {name: blobs.read(entry.blob) for name, entry in load_tree(stored, blobs).items()}
    return Activity(
        reply=files.get(_REPLY_FILE, b"").decode(errors="replace"),
        commits=tuple(json.loads(files.get(_COMMITS_FILE, b"[]"))),
        tool_use=ToolUse(**json.loads(files[_TOOL_USE_FILE])) if _TOOL_USE_FILE in files else None,
    )


def needs_activity(task: Task, blobs: BlobStore) -> bool:
    """Return whether grading a task's trials again reads their activity. A judge's verdicts are kept, and need none."""
    if task.checks_of_kind("reply", "commit", "ran", "tool", "skill", "command"):
        return True
    if task.suite is None:
        return False
    tests = load_tree(task.suite.tests, blobs) if task.suite.tests and task.suite.tests in blobs else {}
    texts = (read_entry_text(entry, blobs) or "" for entry in tests.values() if entry.blob in blobs)
    return any(_ACTIVITY_VARIABLE.search(text) for text in chain([str(task.suite.command)], texts))
