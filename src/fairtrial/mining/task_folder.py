"""--task-defaults: keys of task.toml that win over the detected ones."""

import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairtrial.config.names__1_variables import check_env
from fairtrial.config.schema import TaskFile
from fairtrial.config.toml_file import parse_toml, read_limited_file
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import decode_text_file


@dataclass(frozen=True)
class MinedTaskDefaults:
    keys: dict[str, Any] = field(default_factory=dict)

    @property
    def has_image(self) -> bool:
        return "image" in self.keys or "dockerfile" in self.keys

    def merge_over(self, detected: dict[str, Any]) -> dict[str, Any]:
        keys = dict(detected)
        if "setup" in self.keys:
            keys.pop("setup_files", None)
        for name, value in self.keys.items():
            if name == "programs":
                keys[name] = sorted({*keys.get(name, ()), *([value] if isinstance(value, str) else value)})
            else:
                keys[name] = keys.get(name, {}) | value if isinstance(value, dict) else value
        return keys


def read_task_defaults(path: Path | None, out: Path) -> MinedTaskDefaults:
    if path is None:
        return MinedTaskDefaults()
    data = read_limited_file(path, str(path), limits.CONFIG_BYTES)
    file = parse_toml(data, str(path), TaskFile)
    check_env(file.env, f"{path}: env", allow_operator=False)
    given = {*file.explicit_values(), *(f"suite.{key}" for key in file.suite.explicit_values())}
    if "suite.command" in given:
        raise BadInput(f"{path}: give suite.command as --test-command instead.")
    for key in sorted(given & {"repo", "layers", "references", "suite.overlay", "suite.start_fails"}):
        raise BadInput(f"{path}: mine works out '{key}' for each task. Remove it.")
    keys = tomllib.loads(decode_text_file(data, str(path)))
    if file.suite.ignore:
        keys["suite"]["ignore"] = file.suite.ignore
    if file.dockerfile:  # named from this file, and wanted from a task's folder
        keys["dockerfile"] = os.path.relpath(path.resolve().parent / os.path.expanduser(file.dockerfile), out / "task")
    return MinedTaskDefaults(keys)
