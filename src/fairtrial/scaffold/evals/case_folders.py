"""Reads a case of Claude Code's plugin evals: a folder with a prompt.md or a case.yaml, and graders.

`runs` is the fewest `repeats`, and `timeout_seconds` is the timeout if it is over the default. `env` is the task's
`env`. `tags` is not carried over.
"""

import os
import re
import shlex
from pathlib import Path

from fairtrial.core.errors import BadInput
from fairtrial.core.untrusted_json import JsonObject, as_dict, as_str
from fairtrial.scaffold.evals.cases import CannotConvert, Case, Notes
from fairtrial.scaffold.evals.discovery import CASE_FILE, PROMPT_FILE, is_case_folder, is_eval_file
from fairtrial.scaffold.evals.documents import as_count, as_items, as_text, read_document, read_markdown
from fairtrial.scaffold.evals.graders import GraderConverter
from fairtrial.scaffold.evals.inputs import clean_path, copy_file, find_evals_root, list_files
from fairtrial.scaffold.evals.task_files import is_mostly_latin
from fairtrial.scaffold.evals.values import EvalContext

SCAFFOLD_FOLDER = ".eval-scaffold"
# A task's own `setup` will not do: what it makes is taken for dependencies, so edits to that are not graded.
SCAFFOLD_SETUP = f"[ ! -d {SCAFFOLD_FOLDER} ] || bash {SCAFFOLD_FOLDER}/run.sh"
_SCAFFOLD_RUNNER = """\
# Runs the case's scaffold script in a tree that holds neither this folder nor a history of it.
set -e
scaffold=$(mktemp -d)
cp -R {folder}/. "$scaffold"
rm -rf {folder} .git
bash "$scaffold"/{script}
rm -rf "$scaffold"
"""
_GRADERS_FOLDER, _MOCKS_FOLDER = "graders", "mocks"
_KEYS_FOR_READERS = ("description", "expected_outcome")
_KEYS_WITH_NO_EFFECT = ("schema_version", "tags", "plugins")
_REMARK_BY_KEY = {
    "allowed_tools": "`allowed_tools` is not carried over: the agent has all its tools, inside the sandbox.",
    "max_turns": "`max_turns` is not carried over: a trial runs until it ends or times out.",
    "model": "A case's `model` is not carried over: give it to --model.",
    "append_system_prompt": "`append_system_prompt` is not carried over. If the case needs it, put it in the prompt.",
}


class CaseFolderReader:
    """Reads one case's folder, which messages call `name`."""

    def __init__(self, folder: Path, name: str, context: EvalContext, notes: Notes) -> None:
        self._folder, self._name, self._context, self._notes = folder, name, context, notes
        self._root = find_evals_root(folder)
        self._case = Case(name, folder.name)

    def read_cases(self) -> list[Case]:
        """Return the case, or note why it can be no task and return none."""
        try:
            self._fill_case()
        except CannotConvert as reason:
            self._notes.leave_out_case(self._case, reason)
            return []
        return [self._case]

    def _fill_case(self) -> None:
        case, keys = self._case, self._read_keys()
        case.prompt = as_text(keys.pop("prompt", None))
        if is_mostly_latin(name := as_text(keys.pop("name", None))):
            case.label = name
        if not case.prompt:
            raise CannotConvert(f"it has no prompt, in {PROMPT_FILE} or as `execution.prompt`")
        if keys.pop("history_file", None):
            raise CannotConvert("it goes on from a `history_file`, and a trial starts a new conversation")
        if (self._folder / _MOCKS_FOLDER).is_dir():
            raise CannotConvert("it needs its own mocks of MCP tools, which are not carried over")
        if (self._root / _MOCKS_FOLDER).is_dir():
            remark = "Mocks of MCP tools are not carried over: the plugin's real servers start, with no network."
            self._notes.add(remark, f"{self._root.name}/{_MOCKS_FOLDER}")
        for folder in as_items(keys.pop("add_dirs", None)):
            self._add_folder(as_text(folder))
        if script := as_text(keys.pop("scaffold_script", None)):
            self._add_scaffold(script)
        graders = self._read_graders(as_items(keys.pop("graders", None)))
        self._read_settings(keys)
        GraderConverter(case, self._context, self._notes).add_checks(graders)
        if not case.checks:
            raise CannotConvert("none of its graders can be carried over" if graders else "it has no graders")

    def _read_keys(self) -> JsonObject:
        """Return the keys of case.yaml at one level, with those of prompt.md over them."""
        keys: JsonObject = {}
        if file := self._find_own_file(CASE_FILE):
            document = read_document(file, f"{self._name}/{CASE_FILE}", self._notes) or {}
            if not isinstance(document, dict):
                raise BadInput(f"{self._name}/{CASE_FILE} holds no keys. Write each as `key: value`.")
            for key, value in document.items():
                keys |= value if key in ("execution", "context") and isinstance(value, dict) else {key: value}
        if file := self._find_own_file(PROMPT_FILE):
            front, body = read_markdown(file, f"{self._name}/{PROMPT_FILE}")
            keys |= front | ({"prompt": body} if body else {})
        return keys

    def _find_own_file(self, name: str) -> Path | None:
        path = self._folder / name
        return next(list_files(path, self._root)) if path.is_file() else None

    def _read_graders(self, listed: list[object]) -> list[tuple[str, JsonObject, str]]:
        graders = []
        for number, item in enumerate(listed, 1):
            graders.append((as_text(as_dict(item).get("name")) or f"grader-{number}", as_dict(item), ""))
        for path in sorted((self._folder / _GRADERS_FOLDER).glob("[!.]*")):
            name = f"{_GRADERS_FOLDER}/{path.name}"
            if path.suffix == ".md" and (file := self._find_own_file(name)):
                try:
                    graders.append((path.stem, *read_markdown(file, f"{self._name}/{name}")))
                except BadInput as error:
                    self._notes.leave_out_check(self._case, path.stem, f"it cannot be read: {str(error).rstrip('.')}")
            else:
                self._notes.leave_out_check(self._case, path.name, "a grader must be a .md file")
        return graders

    def _read_settings(self, keys: JsonObject) -> None:
        case = self._case
        for key, value in keys.items():
            if key in _KEYS_FOR_READERS:
                case.comments.append(as_text(value))
            elif key in _REMARK_BY_KEY:
                self._notes.add_for_case(case, _REMARK_BY_KEY[key])
            elif key == "runs" and as_count(value):
                case.repeats = as_count(value)
            elif key == "timeout_seconds" and as_count(value):
                case.timeout = as_count(value)
            elif key == "env" and isinstance(value, dict):
                self._read_env(value)
            elif key not in _KEYS_WITH_NO_EFFECT:
                self._notes.add_unread_keys([key], case)

    def _read_env(self, env: JsonObject) -> None:
        for name, value in env.items():
            # The format allows only these names. Here, ${NAME} would ask for one of the operator's variables.
            if re.fullmatch(r"EVAL_[A-Z0-9_]*", name) and isinstance(value, str) and not re.search(r"\$\{|\0", value):
                self._case.env[name] = as_str(value)
            else:
                self._notes.add_unread_keys([f"env.{name}"], self._case)

    def _locate(self, given: str) -> Path:
        """Return the file or folder that a case names, which may be shared with other cases."""
        from_root = os.path.join(self._folder.relative_to(self._root), given)
        path = self._root / clean_path(from_root)
        if not os.path.exists(path):
            raise CannotConvert(f"it names {given}, which does not exist")
        return path

    def _add_folder(self, given: str) -> None:
        folder = self._locate(given)
        target = folder.relative_to(self._folder if folder.is_relative_to(self._folder) else self._root)
        for file in list_files(folder, self._root):
            if not self._holds_answers(file):
                copy_file(self._case, file, str(target / file.relative_to(folder)))
        self._notes.add_for_case(self._case, "The folders of `add_dirs` are copied into the task's starting tree.")

    def _add_scaffold(self, given: str) -> None:
        """Copy a scaffold script into the tree with what it may read: the case's folder, and shared files it names."""
        if "\n" in given or not (script := self._locate(given)).is_file():
            raise CannotConvert("its `scaffold_script` is not the path of a file")
        shared = [path for path in sorted(self._root.iterdir()) if not (is_case_folder(path) or path.name == "results")]
        waiting, seen = [script, self._folder], set()
        while waiting:
            for file in list_files(waiting.pop(), self._root):
                if file in seen or self._holds_answers(file):
                    continue
                seen.add(file)
                copy_file(self._case, file, path := f"{SCAFFOLD_FOLDER}/evals/{file.relative_to(self._root)}")
                if file == script or file.suffix in (".sh", ".bash"):
                    text = self._case.files[path].replace(b"\r\n", b"\n")
                    self._case.files[path] = text
                    self._check_stays_in_evals(file, text)
                    waiting += [other for other in shared if b"/" + os.fsencode(other.name) in text]
        where = shlex.quote(f"evals/{script.relative_to(self._root)}")
        runner = _SCAFFOLD_RUNNER.format(folder=SCAFFOLD_FOLDER, script=where)
        self._case.files[f"{SCAFFOLD_FOLDER}/run.sh"] = runner.encode()
        remark = "A `scaffold_script` runs before each trial, in the sandbox with no network, by `setup` in [defaults]."
        self._notes.add_for_case(self._case, remark)

    def _check_stays_in_evals(self, script: Path, text: bytes) -> None:
        """Raise CannotConvert if a script climbs from its own place out of the evals, as to the plugin's files."""
        depth = len(script.relative_to(self._root).parts) - 1
        for steps in re.findall(rb"""(?:\$\{?\w+\}?|\))["']?((?:/\.\.)+)""", text):
            if len(steps) // len("/..") > depth:
                raise CannotConvert("its `scaffold_script` reads files from outside the eval's folder")

    def _holds_answers(self, file: Path) -> bool:
        """Tell whether a file defines a case or its graders."""
        if file.name in (PROMPT_FILE, CASE_FILE) or (file.parent == self._root and is_eval_file(file)):
            return True
        return file.parent.name == _GRADERS_FOLDER and is_case_folder(file.parent.parent)
