"""Reads an evals.json or a trigger set into cases.

The cases are a bare list, or lie under one of `_LIST_KEYS` or a key that ends in `_cases`. Keys may be in camel case,
and the constants below list their other spellings. An assertion's `type` may be `contains`, `icontains`,
`contains_any`, `contains_all` or `regex`, with or without `not_`. An item of `files` is a path from the skill's folder
or the eval file's, or an object with `path` and `content`.

A trigger set may also be two lists of prompts, under `should_trigger` and `should_not_trigger`. In a case that has
other checks too, the `skill` check goes in the layer `indicators`, which is shown and does not decide.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from fairtrial.config.skills import SKILL_FILE, skill_name
from fairtrial.core.text import shorten_to_line, try_decode_text_file
from fairtrial.core.untrusted_json import JsonObject, as_dict
from fairtrial.scaffold.evals import statements
from fairtrial.scaffold.evals.cases import CannotConvert, Case, CaseCheck, Notes
from fairtrial.scaffold.evals.discovery import list_loadable_names, read_plugin_manifest
from fairtrial.scaffold.evals.documents import as_boolean, as_items, as_text, read_document
from fairtrial.scaffold.evals.inputs import InputFiles, find_evals_root
from fairtrial.scaffold.evals.task_files import is_mostly_latin
from fairtrial.scaffold.evals.values import EvalContext

_LIST_KEYS = ("evals", "cases", "test_cases", "tests", "queries", "evaluations", "scenarios", "trigger_evals")
_TRIGGER_KEYS = {"should_trigger": True, "should_not_trigger": False}
_TRIGGER_SYNONYMS = ("expected_trigger", "expect_trigger", "should_activate", "expected_skill", "expect_skill")
_TRIGGER_WORDS = dict.fromkeys(("trigger", "shouldtrigger", "use"), True)
_TRIGGER_WORDS |= dict.fromkeys(("notrigger", "nottrigger", "shouldnottrigger", "nouse", "skip"), False)
# Lists of prompts whose key says whether they should load the skill.
_TRIGGER_LISTS = _TRIGGER_KEYS | {"positive": True, "negative": False}
_SKILL_KEYS = ("skill_name", "skill")
_PROMPT_KEYS = ("prompt", "query", "user_prompt", "input", "question", "task")
_NAME_KEYS = ("name", "eval_name", "title", "id", "eval_id")
_STATEMENT_KEYS = (
    "expectations",
    "assertions",
    "expects",
    "expected_behavior",
    "expected_behaviors",
    "success_criteria",
    "evaluation_criteria",
    "llm_assertions",
)
_EXPECTED_KEYS = ("expected_output", "expected_behavior", "expected_outcome")
_PATTERN_KEYS = {"must_have": True, "must_not_have": False}
_FILES_KEYS = ("files", "input_files")
_SITUATION_KEY = re.compile(r"setup|context|fixture|history|messages|turns|scenario|precondition|workspace|simulated")
_CREATES = re.compile(r"(?:create|write|save)s? ", re.IGNORECASE)
_WRITES_A_FILE = re.compile(r"\b(?:creat|writ|sav|produc|generat)\w* .{0,60}\bfiles?\b", re.IGNORECASE)


class EvalFileReader:
    """Reads one file of cases, which messages call `name`."""

    def __init__(self, path: Path, name: str, context: EvalContext, notes: Notes) -> None:
        self._path, self._name, self._context, self._notes = path, name, context, notes
        self._inputs = InputFiles(path, context, notes)
        self._loadable = list_loadable_names(context)
        self._document = read_document(path, name, notes)
        self._named_skill = _first_text(as_dict(self._document), _SKILL_KEYS)
        # In a set whose cases name their skills, a prompt that should not trigger should load none of those.
        self._named_in_cases: list[str] = []

    def read_cases(self) -> list[Case]:
        """Return the cases that can become tasks, and note the rest."""
        cases, skill = [], self._find_skill(self._named_skill)
        if self._named_skill and self._context.skills and not skill:
            self._notes.add(f"Evals are for {self._named_skill}, which is no skill of the treatment.", self._name)
        items = [_with_snake_case_keys(i) if isinstance(i, dict) else {"prompt": i} for i in self._list_items()]
        named = {as_text(keys.get(key)) for keys in items for key in ("should_trigger", "expected", *_TRIGGER_SYNONYMS)}
        self._named_in_cases = [name for name in self._loadable if name in named]
        for number, keys in enumerate(items, 1):
            place = _first_text(keys, ("id", "eval_id", "name")) or str(number)
            case = Case(f"{self._name} ({place})", "", skill or self._named_skill or self._path.stem)
            try:
                self._fill_case(case, keys, number)
                cases.append(case)
            except CannotConvert as reason:
                self._notes.leave_out_case(case, reason)
        return cases

    def _list_items(self) -> list[Any]:
        items: list[Any] = []
        top = _with_snake_case_keys(as_dict(self._document))
        if isinstance(self._document, list):
            items = self._document
        elif _first_text(top, _PROMPT_KEYS[:2]):
            items = [top]
        else:
            read = {*_SKILL_KEYS, "description"}
            for key, value in top.items():
                if (key in _LIST_KEYS or key.endswith(("_cases", "_evals"))) and isinstance(value, list):
                    items += value
                elif key in _TRIGGER_LISTS and isinstance(value, list):
                    prompts = (item if isinstance(item, dict) else {"query": item} for item in value)
                    items += [{"should_trigger": _TRIGGER_LISTS[key]} | prompt for prompt in prompts]
                elif key not in read:
                    self._notes.add_unread_keys([key])
        if not items:
            self._notes.add("No list of cases is found in a file. Put it alone, or under `evals`.", self._name)
        return items

    def _fill_case(self, case: Case, keys: JsonObject, number: int) -> None:
        """Fill a case from its keys. Each key that is understood is taken out of `keys`."""
        case.prompt = _pop_text(keys, _PROMPT_KEYS)
        names = [text for key in _NAME_KEYS if (text := as_text(keys.pop(key, None)))]
        worded = next((name for name in names if re.search("[A-Za-z]{3}", name)), "")
        index = next((name for name in names if name.isdecimal()), str(number))
        opening = " ".join(case.prompt.split()[:6])
        case.label = worded or (f"{index.zfill(2)} {opening}" if is_mostly_latin(opening) else f"eval {index.zfill(2)}")
        if description := _pop_text(keys, ("description",)):
            case.comments.append(description)
        files = [entry for key in _FILES_KEYS for entry in _list_file_entries(keys.pop(key, None))]
        if not case.prompt:
            misspelt = get_close_matches("prompt", keys, 1)
            hint = f", but has `{shorten_to_line(misspelt[0], 60)}`" if misspelt else ""
            raise CannotConvert(f"it has no `prompt` or `query` that is text{hint}")
        try:
            self._add_checks(case, keys, has_inputs=bool(files))
        finally:
            unread = [key for key, value in keys.items() if as_items(value)]
            self._notes.add_unread_keys(unread, case)
        if not case.checks:
            lost = any(comment.startswith("Left out") for comment in case.comments)
            wanted = "`expectations`, `assertions`, `expected_output` or `should_trigger`"
            raise CannotConvert("none of its checks can be carried over" if lost else f"it has no {wanted}")
        self._inputs.add_to_case(case, files)
        for key in filter(_SITUATION_KEY.search, unread):
            remark = f"`{key}` is not carried over. If a prompt depends on it, put that in its instruction.md or repo/."
            self._notes.add_for_case(case, remark)

    def _add_checks(self, case: Case, keys: JsonObject, *, has_inputs: bool) -> None:
        has_trigger_name = "trigger" in self._path.name.lower()
        self._respell_trigger(keys, has_trigger_name=has_trigger_name)
        expected, has_statements = _pop_text(keys, _EXPECTED_KEYS), False
        for key in _STATEMENT_KEYS:
            for item in _list_statements(keys.pop(key, None)):
                statements.add_statement(case, key, item, self._notes)
                has_statements = True
        for key, expect in _PATTERN_KEYS.items():
            for pattern in as_items(keys.pop(key, None)):
                kind = self._choose_where_to_search(case, expected, has_inputs=has_inputs)
                statements.add_pattern(case, pattern, kind, self._notes, expect=expect)
        is_in_trigger_set = has_trigger_name and not _TRIGGER_KEYS.keys().isdisjoint(keys)
        triggers = list(self._read_triggers(case, keys))
        # There, and beside a prompt that should load nothing, an expected output only says so again.
        is_restated = is_in_trigger_set or (triggers and (has_statements or not any(t.expect for t in triggers)))
        if expected and not case.checks and not is_restated:
            statements.add_expected_output(case, expected, self._notes)
        elif expected:
            case.comments.append(f"Its expected output, which is not a check: {expected}")
        case.checks += triggers

    def _respell_trigger(self, keys: JsonObject, *, has_trigger_name: bool) -> None:
        """Move to `should_trigger` what a case says of loading under another key."""
        for key in (*_TRIGGER_SYNONYMS, "expected", "expect"):
            value, so_far = keys.get(key), keys.get("should_trigger")
            answer = _TRIGGER_WORDS.get(re.sub("[-_ ]", "", as_text(value).lower()))
            if key in _TRIGGER_SYNONYMS or has_trigger_name:  # elsewhere, "expected": true may be the right reply
                if as_text(value) in self._loadable and (so_far is None or as_boolean(so_far)):
                    keys["should_trigger"] = keys.pop(key)
                    continue
                answer = as_boolean(value) if answer is None else answer
            elif as_text(value).lower() == "skip":
                continue
            if answer is not None and so_far is None:
                del keys[key]
                keys["should_trigger"] = answer

    def _choose_where_to_search(self, case: Case, expected: str, *, has_inputs: bool) -> str:
        """Return the kind of check for `must_have`, which does not say what it searches, and note the choice."""
        if _WRITES_A_FILE.search(expected) or (has_inputs and _CREATES.match(expected)):
            kind, where, other = "added", "each line that the agent adds to a file", "reply"
        else:
            kind, where, other = "reply", "the reply", "added"
        remark = f"`must_have` and `must_not_have` search {where}. If that is wrong, change `{kind}` to `{other}`."
        self._notes.add_for_case(case, remark)
        return kind

    def _read_triggers(self, case: Case, keys: JsonObject) -> Iterator[CaseCheck]:
        """Yield the checks for `should_trigger` and `should_not_trigger`, which are true, false or names of skills."""
        given = [(key, item) for key in _TRIGGER_KEYS for item in as_items(keys.pop(key, None))]
        own = _pop_text(keys, _SKILL_KEYS) if given else ""
        for key, item in given:
            answer = as_boolean(item)
            named = as_text(item) if answer is None else own
            if answer is not None and named in ("", self._named_skill):
                skill = self._find_skill(self._named_skill) or self._assume_main_skill(case)
            else:
                skill = named if named in self._loadable else None
            if skill:
                yield make_skill_check(skill, expect=_TRIGGER_KEYS[key] == (answer is not False))
            elif answer is False and key == "should_trigger" and self._named_in_cases and not named:
                yield from (make_skill_check(name, expect=False) for name in self._named_in_cases)
            elif answer is None:
                reason = "it is neither true, false nor the name of a skill of the treatment"
                self._notes.leave_out_check(case, f"{key}: {named}", reason)
            else:
                reason = "it is not known which of the treatment's skills it is for. Name that in `skill_name`"
                if not self._context.skills:
                    reason = "it is about loading a skill, and no arm has one"
                self._notes.leave_out_check(case, key, reason)

    def _assume_main_skill(self, case: Case) -> str | None:
        """Return the skill that has its plugin's name, for a plugin's own trigger set that names no skill."""
        plugin = self._context.plugin
        if plugin is None or self._named_skill or self._named_in_cases:
            return None
        name = as_text(read_plugin_manifest(plugin).get("name"))
        if name not in self._context.skills or find_evals_root(self._path).parent.resolve() != plugin.resolve():
            return None
        remark = f"A trigger set names no skill, so it is taken to be for {name}. If not, name one in `skill_name`."
        self._notes.add_for_case(case, remark)
        return name

    def _find_skill(self, named: str) -> str | None:
        """Return the treatment's skill that the file is for: by its place, by its name, or as the only one."""
        skills = self._context.skills
        by_folder = {folder.resolve(): name for name, folder in skills.items()}
        owner = next((folder for folder in self._path.parents[:3] if (folder / SKILL_FILE).is_file()), None)
        if named in skills:
            return named
        if owner and owner.resolve() in by_folder:
            return by_folder[owner.resolve()]
        if self._path.parent.name in skills:
            return self._path.parent.name
        if owner:  # it may be another copy of one of the skills
            declared = skill_name(try_decode_text_file((owner / SKILL_FILE).read_bytes()) or "", owner.name)
            return declared if declared in skills else None
        return next(iter(skills)) if len(skills) == 1 and not named else None


def make_skill_check(skill: str, *, expect: bool) -> CaseCheck:
    """Return the check that a skill is loaded, or is not. Beside checks on the work, it is in no verdict."""
    return CaseCheck("skill", skill, expect, f"{'loads' if expect else 'does-not-load'} {skill}", is_indicator=True)


def _with_snake_case_keys(keys: JsonObject) -> JsonObject:
    """Spell `shouldTrigger`, `Should-Trigger` and their like as `should_trigger`, unless that key is there too."""
    result: JsonObject = {}
    for key, value in keys.items():
        plain = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", key.strip()).lower()
        result[key if plain in keys or plain in result else plain] = value
    return result


def _first_text(keys: JsonObject, names: tuple[str, ...]) -> str:
    return next((text for name in names if (text := as_text(keys.get(name)))), "")


def _pop_text(keys: JsonObject, names: tuple[str, ...]) -> str:
    return next((as_text(keys.pop(name)) for name in names if as_text(keys.get(name))), "")


def _list_statements(value: Any) -> list[Any]:
    """Return the items of a list of statements. A table of sentences by name is such a list too."""
    if isinstance(value, dict) and all(isinstance(text, str) and text.count(" ") > 1 for text in value.values()):
        return [{"name": name, "text": text} for name, text in value.items()]
    return as_items(value)


def _list_file_entries(value: Any) -> list[Any]:
    """Return the items of `files`, which may also be a table of contents by path."""
    if isinstance(value, dict) and "path" not in value and all(isinstance(text, str) for text in value.values()):
        return [{"path": path, "content": text} for path, text in value.items()]
    return as_items(value)
