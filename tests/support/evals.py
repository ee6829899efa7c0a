"""Writes a skill with evals, converts them, and reads the tasks back."""

import json
import tomllib

from fairtrial.scaffold.evals import EvalContext, find_eval_paths, read_evals


def write_skill(folder, files, name="ferry"):
    """Write a skill. A value of `files` that is neither text nor bytes is saved as JSON."""
    for path, content in {"SKILL.md": f"---\nname: {name}\ndescription: Ferries.\n---\nPort 48213.\n", **files}.items():
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


class Converted:
    """The tasks that the evals of the skill `ferry` give."""

    def __init__(self, tmp_path, files, **context):
        self.folder = write_skill(tmp_path / "ferry", files)
        context = EvalContext(**{"skills": {"ferry": self.folder}} | context)
        self.set = read_evals(find_eval_paths(self.folder), context)
        self.tasks, self.notes = self.set.tasks, "\n".join(self.set.notes)
        self.checks_by_task = {name: read_checks(files) for name, files in self.tasks.items()}

    @property
    def files(self):
        (files,) = self.tasks.values()
        return files

    @property
    def checks(self):
        return read_checks(self.files)


def read_checks(files):
    return tomllib.loads(files["task.toml"].decode())["checks"]
