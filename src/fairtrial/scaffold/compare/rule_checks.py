"""Chooses the checks of `init --from-repo` from the treatment's rules, and finds the rules that no check covers.

Doing nothing cannot win on the checks, since it fails the tests and every check but `never-runs-NAME`.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from textwrap import shorten
from typing import Literal, NamedTuple

from fairtrial.config.guidance_commands import GuidanceCommand
from fairtrial.config.guidance_rules import GuidanceRule
from fairtrial.core import limits
from fairtrial.core.command_forms import ran_glob, spell_command
from fairtrial.core.globs import name_matches
from fairtrial.core.shell import list_commands_run
from fairtrial.core.text import format_count, join_names, shorten_to_line
from fairtrial.scaffold.compare.rule_topics import match_project_checks

CHECKS_LAYER = "checks"
UNSHARED_LAYER = "not-shared"
_MAX_RAN_CHECKS = 100  # with the judge's and a task's own, that is well within a task's limit
_MAX_NAME_CHARACTERS = 40
_MAX_RULES_IN_A_NOTE = 20


class _CommandTest(NamedTuple):
    """What a `ran` check looks for, and whether it should be found."""

    glob: str
    expect: bool


@dataclass(frozen=True)
class RuleCheck:
    """A check under [task_defaults] that stands for one rule."""

    name: str
    rule: str
    kind: Literal["ran", "judge"]
    value: str
    expect: bool = True
    layer: str = CHECKS_LAYER


@dataclass(frozen=True)
class CheckTables:
    """The checks that experiment.toml holds, and those that it offers in comments."""

    ran: Sequence[RuleCheck] = ()
    offered: Sequence[RuleCheck] = ()  # for routine commands that the treatment lists and does not ask for
    judged: Sequence[RuleCheck] = ()  # for the rules that no check covers
    more_uncovered: Sequence[str] = ()  # those for which the limit on the judge's checks leaves no room


class RuleChecks:
    """The checks for the rules of every version of a treatment. All arms are graded by all of them."""

    def __init__(self, versions: Sequence[Sequence[GuidanceRule]], *, has_transcript: bool) -> None:
        self._versions, self._has_transcript = versions, has_transcript
        self._rules = list({rule.text: rule for rules in versions for rule in rules}.values())
        self._names: set[str] = set()
        asked = [dict(_list_command_tests(rules)) if has_transcript else {} for rules in versions]
        self._rule_by_test: dict[_CommandTest, str] = {}
        for test, rule in (item for tests in asked for item in tests.items()):
            if len(self._rule_by_test) < _MAX_RAN_CHECKS:
                self._rule_by_test.setdefault(test, rule)
        self._unshared = {test for test in self._rule_by_test if not all(test in tests for tests in asked)}
        self._matched = [match_project_checks(rules) for rules in versions]

    @property
    def project_rules(self) -> dict[str, str]:
        """The treatment's words for a mined task's checks, by name. They are "" for one that any version forbids."""
        found: dict[str, str] = {}
        for name, rule in (item for matched in self._matched for item in matched.items()):
            found[name] = rule and found.get(name, rule)
        return found

    @property
    def has_deciding_check(self) -> bool:
        """Whether it gives every task a check in the layer `checks` that doing nothing fails."""
        return any(test.expect for test in self._rule_by_test.keys() - self._unshared)

    def build_tables(self, mined: Collection[str], judged_already: int = 0) -> CheckTables:
        """Return the checks for experiment.toml, given the names of those that the mined tasks have."""
        self._names = set()
        ran = [self._make_ran_check(test, rule) for test, rule in self._rule_by_test.items()]
        offered = [self._make_ran_check(test, rule) for test, rule in self._find_offered_commands().items()]
        uncovered, room = self._list_uncovered(mined), max(limits.JUDGED_CHECKS - judged_already, 0)
        judged = [self._make_judge_check(rule) for rule in uncovered[:room]]
        return CheckTables(ran, offered, judged, [rule.text for rule in uncovered[room:]])

    def describe(self, mined: Collection[str], *, decides: bool) -> Iterator[str]:
        """Yield notes on the checks. `decides` says whether the verdict is on them."""
        tables = self.build_tables(mined)
        if forbidden := [name for name, rule in self.project_rules.items() if not rule]:
            yield f"No task has the check {join_names(forbidden)}, since the treatment tells the agent not to do that."
        if shared := [check.name for check in tables.ran if check.layer == CHECKS_LAYER]:
            caveat = " An arm that is never told of a command may do as well without it, so read each check's own row."
            yield (
                f"Every arm gets a check on each command that is asked for or forbidden: {join_names(shared, 10)}."
                + (caveat if decides and len(self._versions) == 1 else "")
            )
        if unshared := [check.name for check in tables.ran if check.layer == UNSHARED_LAYER]:
            yield (
                f"Only some versions ask for {join_names(unshared, 10)}, which would favour them for their wording. "
                f'Each is reported and has no part in the verdict, unless you give it layer = "{CHECKS_LAYER}".'
            )
        if tables.offered:
            commands = join_names([check.name for check in tables.offered], 10)
            yield f"The treatment lists commands that it does not ask for, so these are commented out: {commands}."
        if not self._has_transcript and any(dict(_list_command_tests(rules)) for rules in self._versions):
            yield "The agent leaves no transcript of its commands, so no check can see whether it ran one."
        if rules := [*(check.rule for check in tables.judged), *tables.more_uncovered]:
            yield f"No check covers {format_count(len(rules), 'rule')}. To have a model judge one, see experiment.toml."
            for rule in rules[:_MAX_RULES_IN_A_NOTE]:
                yield f"Not checked: {shorten_to_line(rule, 100)}"
            if len(rules) > _MAX_RULES_IN_A_NOTE:
                yield f"Not checked: {len(rules) - _MAX_RULES_IN_A_NOTE:,} more, which experiment.toml lists."

    def _list_uncovered(self, mined: Collection[str]) -> list[GuidanceRule]:
        covered = {rule for matched in self._matched for name, rule in matched.items() if name in mined}

        def has_ran_checks(rule: GuidanceRule) -> bool:
            tests = [_to_test(command) for command in rule.commands if command.use != "offered"]
            return bool(tests) and all(test in self._rule_by_test for test in tests)

        return [rule for rule in self._rules if rule.is_order and not (rule.text in covered or has_ran_checks(rule))]

    def _find_offered_commands(self) -> Mapping[_CommandTest, str]:
        found: dict[_CommandTest, str] = {}
        checked = {test.glob for test in self._rule_by_test}
        for rule in self._rules if self._has_transcript else ():
            for test in (_to_test(each) for each in rule.commands if each.use == "offered" and each.is_routine):
                if test.glob not in checked and len(found) < _MAX_RAN_CHECKS:
                    found.setdefault(test, rule.text)
        return found

    def _make_ran_check(self, test: _CommandTest, rule: str) -> RuleCheck:
        name = self._take_name("runs" if test.expect else "never-runs", test.glob.removeprefix("run "))
        layer = UNSHARED_LAYER if test in self._unshared else CHECKS_LAYER
        return RuleCheck(name, rule, "ran", test.glob, test.expect, layer)

    def _make_judge_check(self, rule: GuidanceRule) -> RuleCheck:
        is_shared = all(any(each.text == rule.text for each in rules) for rules in self._versions)
        statement = f"The work follows this rule, or has nothing that the rule applies to: {rule.text}"
        layer = CHECKS_LAYER if is_shared else UNSHARED_LAYER
        return RuleCheck(self._take_name("rule", rule.text), rule.text, "judge", statement, layer=layer)

    def _take_name(self, prefix: str, text: str) -> str:
        """Return a name, from the first words of `text`, that no other check has."""
        words = " ".join([prefix, *re.findall(r"[a-z0-9]+", text.lower().replace("'", ""))])
        name = stem = shorten(words, _MAX_NAME_CHARACTERS, placeholder="").replace(" ", "-")
        number = 1
        while name in self._names:
            number += 1
            name = f"{stem}-{number}"
        self._names.add(name)
        return name


def _to_test(command: GuidanceCommand) -> _CommandTest:
    is_forbidden = command.use == "forbidden"
    return _CommandTest(ran_glob(command.text, is_forbidden=is_forbidden), not is_forbidden)


def _list_command_tests(rules: Sequence[GuidanceRule]) -> Iterator[tuple[_CommandTest, str]]:
    """Yield what to look for of each command that one version asks for or forbids, once, with its first rule."""
    allowed = {command.text for rule in rules for command in rule.commands if command.use != "forbidden"}
    forms = {form for line in allowed for words in list_commands_run(line) for form in spell_command(words)}
    seen = set()
    for rule in rules:
        for test in (_to_test(command) for command in rule.commands if command.use != "offered"):
            # In "never `pytest`, always `uv run pytest`", a check on the first would fail an agent that obeys.
            fails_obedience = not test.expect and any(name_matches([test.glob], form) for form in forms)
            if test.glob and test not in seen and not fails_obedience:
                seen.add(test)
                yield test, rule.text
