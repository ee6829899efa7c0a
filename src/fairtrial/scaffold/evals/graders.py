"""Turns the graders of Claude Code's plugin evals into checks.

- `regex` becomes a `reply` check. On files or with a count, it becomes a `command` check that needs python3.
- `llm` becomes a `judge` check on the reply, or on the file in `focus`.
- `file_exists` becomes a `changed` check, which also counts a changed or removed file.
- `tool_used` becomes a `skill`, `ran` or `tool` check. `input_match` works only for Skill and Bash.

A grader with `arm: with-only`, or one on Skill without `arm: both`, goes in the layer `indicators`, which does not
decide. `weight`, counts of tool calls, `tool_order`, `baseline`, and graders on traces, mocks or images are not carried
over. case_folders.py reads a case's other keys.
"""

import json
import re
from dataclasses import replace
from typing import Any

from fairtrial.core.globs import matching_paths
from fairtrial.core.untrusted_json import JsonObject, as_dict, as_str
from fairtrial.host.parser_pool import run_parser_job
from fairtrial.scaffold.evals.cases import CannotConvert, Case, CaseCheck, Notes
from fairtrial.scaffold.evals.discovery import list_loadable_names, read_plugin_manifest
from fairtrial.scaffold.evals.documents import as_boolean, as_count, as_text
from fairtrial.scaffold.evals.eval_files import make_skill_check
from fairtrial.scaffold.evals.inputs import clean_path
from fairtrial.scaffold.evals.patterns import translate_javascript
from fairtrial.scaffold.evals.statements import make_judge_check
from fairtrial.scaffold.evals.values import EvalContext

_COMMON_KEYS = ("type", "name", "weight", "arm", "description")
_KEYS_BY_TYPE = {
    "regex": ("pattern", "flags", "match", "target"),
    "tool_used": ("tool", "input_match", "min", "max"),
    "file_exists": ("path", "exists"),
    "llm": ("criteria", "focus", "target"),
}
_REASON_BY_TYPE = {
    "tool_order": "no check sees the order of tool calls",
    "baseline": "no check compares a run with a recorded one",
}
_REASON_BY_TARGET = {
    "trace": "it reads the whole transcript, which no pattern or judge sees. Write it as `ran`, `tool` or `skill`",
    "mock_calls": "it reads the calls to a mock, and mocks are not carried over",
}
_SEARCH_SECONDS = 5.0
# Its arguments are the file ($NAME for the one that a variable names), the pattern, and a count of matches or "some".
_SEARCH_PROGRAM = """\
import os, re, signal, sys
def give_up(*_):
    print("The pattern backtracks without end.")
    sys.exit(75)
signal.signal(signal.SIGPROF, give_up)
signal.setitimer(signal.ITIMER_PROF, 5)
path, pattern, wanted = sys.argv[1:]
path = os.environ[path[1:]] if path.startswith("$") else path
found = len(re.findall(pattern, open(path, encoding="utf-8", errors="replace").read()))
print("Matches:", found)
sys.exit(not found if wanted == "some" else found != int(wanted))"""


class GraderConverter:
    """Converts the graders of one case."""

    def __init__(self, case: Case, context: EvalContext, notes: Notes) -> None:
        self._case, self._context, self._notes = case, context, notes
        self._loadable = list_loadable_names(context)
        self._manifest = read_plugin_manifest(context.plugin) if context.plugin else {}

    def add_checks(self, graders: list[tuple[str, JsonObject, str]]) -> None:
        """Add a check for each grader, given as its name, keys and body, or note why there can be none."""
        weights = set()
        for name, keys, body in graders:
            try:
                check = self._convert(name, keys, body)
            except CannotConvert as reason:
                self._notes.leave_out_check(self._case, name, reason)
                continue
            arm = as_text(keys.get("arm"))
            is_indicator = arm == "with-only" or (check.is_about_loading and arm != "both")
            self._case.checks.append(replace(check, is_indicator=is_indicator))
            if not is_indicator:
                weights.add(re.sub(r"\.0*$", "", as_text(keys.get("weight"))) or "1")
        if len(weights) > 1:
            self._notes.add_for_case(self._case, "`weight` is not carried over: a task's checks count equally.")

    def _convert(self, name: str, keys: JsonObject, body: str) -> CaseCheck:
        kind = as_text(keys.get("type")) or ("llm" if body and not keys else "")  # a file that is only a rubric
        if not kind:
            raise CannotConvert("it has no `type`")
        if kind not in _KEYS_BY_TYPE:
            raise CannotConvert(_REASON_BY_TYPE.get(kind, f"the `type` of a grader is '{kind}', which is not known"))
        known = (*_COMMON_KEYS, *_KEYS_BY_TYPE[kind])
        self._notes.add_unread_keys([f"graders.{key}" for key in keys if key not in known], self._case)
        if kind == "tool_used":
            return self._convert_tool_used(name, keys)
        if kind == "file_exists":
            return self._convert_file_exists(name, keys)
        if kind == "regex":
            return self._convert_regex(name, keys, body)
        return self._convert_llm(name, keys, body)

    def _convert_regex(self, name: str, keys: JsonObject, body: str) -> CaseCheck:
        if not (given := as_str(keys.get("pattern")) or body):
            raise CannotConvert("it has no `pattern`")
        target, path = self._read_target(keys.get("target"))
        pattern = translate_javascript(given, as_text(keys.get("flags")))
        match = re.fullmatch(r"(contains)|not_contains|count: ?([0-9]{1,9})", as_text(keys.get("match")) or "contains")
        if not match:
            raise CannotConvert("its `match` is none of contains, not_contains and count:N")
        if target == "last_message" and not match[2]:
            return CaseCheck("reply", pattern, bool(match[1]), name)
        file = {"last_message": "$FAIRTRIAL_REPLY_FILE", "files": "$FAIRTRIAL_CHANGED_FILE"}.get(target, f"./{path}")
        wanted = "some" if match[1] else match[2] or "0"
        return CaseCheck("command", ("python3", "-I", "-c", _SEARCH_PROGRAM, file, pattern, wanted), label=name)

    def _convert_llm(self, name: str, keys: JsonObject, body: str) -> CaseCheck:
        if not (criteria := as_text(keys.get("criteria")) or body):
            raise CannotConvert("it has no criteria")
        target, path = self._read_target(keys.get("focus") or keys.get("target"))
        if re.search(r"\.(?:png|jpe?g|gif|webp)$", path, re.IGNORECASE):
            raise CannotConvert("the judge sees no images")
        subject = {"last_message": "The reply", "files": "The list of new files"}.get(target, f"The file {path}")
        return make_judge_check(f"{subject} passes this rubric: {criteria}", name)

    def _read_target(self, given: Any) -> tuple[str, str]:
        """Return what a grader looks at, which is last_message, files or file, and the path of that file."""
        if as_dict(given).get("source") == "file":
            return "file", clean_path(as_text(given.get("path")))
        target = as_text(given) if given else "last_message"
        if target not in ("last_message", "files"):
            raise CannotConvert(_REASON_BY_TARGET.get(target, "what it looks at is not known"))
        if target == "files":
            self._note_changed_files_count()
        return target, ""

    def _convert_file_exists(self, name: str, keys: JsonObject) -> CaseCheck:
        exists, path = as_boolean(keys.get("exists", True)), clean_path(as_text(keys.get("path")))
        if exists is None:
            raise CannotConvert("its `exists` is neither true nor false")
        parts = re.fullmatch(r"([^{}]*)\{([^{}]*)\}([^{}]*)", path)
        # With no slash before it, a glob of a .gitignore would match in every folder.
        globs = [f"/{parts[1]}{choice}{parts[3]}" for choice in parts[2].split(",")] if parts else [f"/{path}"]
        try:
            matching_paths(globs, ())
        except (ValueError, re.error):
            raise CannotConvert("its `path` is not a glob") from None
        if re.search(r"[{}]|[@+!]\(", "".join(globs)):
            raise CannotConvert("its `path` is a kind of glob that a .gitignore does not have")
        self._note_changed_files_count()
        return CaseCheck("changed", globs[0] if len(globs) == 1 else tuple(globs), exists, name)

    def _note_changed_files_count(self) -> None:
        if self._case.files:
            remark = "A grader looks at the files that were created. Its check also counts those changed or removed."
            self._notes.add_for_case(self._case, remark)

    def _convert_tool_used(self, name: str, keys: JsonObject) -> CaseCheck:
        tool, pattern = as_text(keys.get("tool")), as_str(keys.get("input_match"))
        if not re.fullmatch(r"[\w.:-]+", tool):
            raise CannotConvert("its `tool` is not the name of a tool")
        least, most = as_count(keys.get("min", 1)), keys.get("max") or None
        if as_count(keys.get("max")) == 0:
            expect = False
        elif least == 1 and most in (None, "null", "~"):
            expect = True
        else:
            raise CannotConvert("it counts calls, and a check sees only whether there was one")
        if tool == "Skill":
            return self._convert_skill_used(name, pattern, expect=expect)
        if tool == "Bash":
            return CaseCheck("ran", _command_glob(pattern), expect, name)
        if pattern:
            raise CannotConvert("no check sees a tool's input, unless the tool is Bash or Skill")
        if tool.startswith("mcp__") and not self._is_tool_of_plugin(tool):
            raise CannotConvert("it names a tool of an MCP server that the treatment lacks")
        return self._make_tool_check(tool, name, expect=expect)

    def _make_tool_check(self, tool: str, name: str, *, expect: bool) -> CaseCheck:
        remark = "A `tool` check has Claude Code's name for the tool, and does not count a call that failed."
        self._notes.add_for_case(self._case, remark)
        return CaseCheck("tool", tool, expect, name)

    def _is_tool_of_plugin(self, tool: str) -> bool:
        plugin = self._context.plugin
        has_servers = bool(plugin and ((plugin / ".mcp.json").is_file() or self._manifest.get("mcpServers")))
        return has_servers and tool.startswith(f"mcp__plugin_{as_text(self._manifest.get('name'))}_")

    def _convert_skill_used(self, name: str, pattern: str, *, expect: bool) -> CaseCheck:
        skills = self._match_skills(pattern) if pattern else self._loadable
        if len(skills) == 1:
            return make_skill_check(skills[0], expect=expect)
        if skills and len(skills) == len(self._loadable):
            return self._make_tool_check("Skill", name, expect=expect)
        if skills:
            raise CannotConvert("its `input_match` fits several skills, and a `skill` check names one")
        raise CannotConvert("its `input_match` fits no skill of the treatment")

    def _match_skills(self, pattern: str) -> list[str]:
        """List the skills whose loading an `input_match` would match."""
        plugin = as_text(self._manifest.get("name")) or "plugin"
        calls = [(skill, name) for skill in self._loadable for name in (skill, f"{plugin}:{skill}")]
        texts = [json.dumps({"skill": name}, separators=(",", ":")) for _, name in calls]
        try:
            job = {"pattern": translate_javascript(pattern), "texts": texts}
            starts = run_parser_job("search", job, _SEARCH_SECONDS)["starts"]
        except ValueError:
            raise CannotConvert("its `input_match` backtracks without end") from None
        return list(dict.fromkeys(skill for (skill, _), start in zip(calls, starts, strict=True) if start is not None))


def _command_glob(pattern: str) -> str:
    """Return the glob for `ran` that stands for an `input_match` of plain words."""
    words = re.sub(r"\\s\+?", " ", pattern)
    if not re.fullmatch(r"(?:[\w /=:@-]|\\[./-])*", words):
        raise CannotConvert("its `input_match` is more than plain words, and `ran` takes a glob. Write one for it")
    return "*" + words.replace("\\", "") + "*" if words else "*"
