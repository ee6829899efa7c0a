"""Reads a treatment's rules, and tells which of a mined task's checks each one speaks of."""

import re
from collections.abc import Sequence
from dataclasses import replace

from fairtrial.config.guidance_rules import GuidanceRule, read_rules
from fairtrial.config.skills import SKILL_FILE
from fairtrial.core.front_matter import split_front_matter
from fairtrial.core.secrets import SecretScanMode, find_secrets
from fairtrial.scaffold.compare.treatment import Treatment
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import read_entry_text

_CHANGELOG = r"(?:change ?log|changesets?|release notes|news fragment|(?:changes|history|news)\.(?:md|rst|txt))"
# By the name of the check. Each is searched for in a rule's words, in lower case and without backticks.
_ASKS_FOR = {
    "lint": r"\blint(?:er|ers|ing)?\b|\bruff\b(?! format)"
    r"|\b(?:eslint|oxlint|clippy|flake8|pylint|checkstyle|go vet)\b",
    "format": r"^format (?:with|using)\b|\bformatter\b|\bformat(?:ting)? (?:the |your |all )?(?:code|files|changes)\b"
    r"|\b(?:code|files) (?:\w+ ){0,2}formatted\b|\b(?:ruff|run|make|just|pnpm|yarn|biome) format\b"
    r"|\b(?:cargo|go|run|make|just|pnpm|yarn|deno) fmt\b|\b(?:prettier|gofmt|gofumpt|rustfmt|spotless\w*)\b"
    r"|\b(?:run|with|use) black\b",
    "types": r"\btype[- ]?check|\b(?:mypy|pyright|tsc)\b",
    "adds-a-test": r"\b(?:add|write|include|needs?|requires?|comes? with"
    r"|(?:must|should) have|covered by|accompanied by)"
    r" (?:(?:an?|or|and|update|new|unit|regression|failing|corresponding|appropriate|at least one) ){0,4}"
    r"tests?\b(?! in\b)",
    "updates-changelog": rf"\b(?:add|updat|record|note|document|describe|mention|includ|need|requir|creat)"
    rf".*{_CHANGELOG}|{_CHANGELOG}.*\b(?:updated|entry)\b",
}
_DO_NOT = r"\b(?:never|do not|don't|must not|no need to)"
_FORBIDS = {
    "adds-a-test": rf"{_DO_NOT} (?:add|write|create) (?:any |new )*tests(?: unless|\W*$)",
    "updates-changelog": rf"{_DO_NOT} (?:\w+ly )?(?:edit|update|modify|touch|change|add to) (?:the )?"
    rf"{_CHANGELOG}(?! entr)",
}
# "Never silence the linter" names the linter, and passing it does not show that the rule was followed.
_NEGATION = re.compile(r"\b(?:never|do not|don't|must not|avoid|no need)\b(?! forget)")


def read_treatment_rules(treatment: Treatment, blobs: BlobStore) -> list[GuidanceRule]:
    """Return the rules of a treatment's instructions or skills, each once. An MCP file has none."""
    skills = {path: entry for path, entry in treatment.files.items() if path.endswith(f"/{SKILL_FILE}")}
    rules: dict[str, GuidanceRule] = {}
    for _, entry in sorted((treatment.inlined if treatment.is_guidance else skills).items()):
        text = split_front_matter(read_entry_text(entry, blobs) or "")[1]
        for rule in read_rules(text):
            quoted = _hide_secrets(rule.text)
            rules.setdefault(quoted, replace(rule, text=quoted))
    return list(rules.values())


def match_project_checks(rules: Sequence[GuidanceRule]) -> dict[str, str]:
    """Return, by a mined check's name, the first rule that asks for it, or "" if the rules only forbid it."""
    orders = {rule.text: rule.text.lower().replace("`", "").replace("’", "'") for rule in rules if rule.is_order}
    found = {name: "" for name, ban in _FORBIDS.items() if any(re.search(ban, text) for text in orders.values())}
    for name, pattern in _ASKS_FOR.items():
        for rule, text in orders.items():
            if (asked := re.search(pattern, text)) and not _NEGATION.search(text[: asked.end()]):
                found[name] = rule
                break
    return found


def _hide_secrets(rule: str) -> str:
    """Leave out what would be taken for a secret in experiment.toml, which is searched more strictly than prose."""
    for secret in find_secrets(rule.encode(errors="replace"), SecretScanMode.SETTINGS):
        rule = rule.replace(secret.value, "…")
    return rule
