"""Collects what an agent said and did over a trial's phases: its reply, its commits and its use of tools."""

import os
import re
from collections.abc import Callable

from fairtrial.core import limits
from fairtrial.core.command_forms import spell_as_given, spell_command
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.secrets import Scrubber
from fairtrial.execution.result import AgentRun
from fairtrial.model.activity import Activity, ToolUse
from fairtrial.sandbox.session import SandboxSession
from fairtrial.transcripts.transcript import Transcript
from fairtrial.trees.git import INITIAL_COMMIT_TIME
from fairtrial.trial.audit import tool_calls
from fairtrial.trial.audit.delivery import list_loaded_skills
from fairtrial.trial.spec import TrialSpec

_GIT_SECONDS = 120.0
_NOT_A_SHELL = re.compile("skill|edit|slash", re.IGNORECASE)  # such tools have a `command` of another sort


class ActivityCollector:
    """Adds up a trial's activity, phase by phase. `earlier` is that of the phases which an earlier attempt ran."""

    def __init__(self, spec: TrialSpec, session: SandboxSession, scrub: Scrubber, earlier: Activity) -> None:
        self._spec, self._session, self._scrub, self.activity = spec, session, scrub, earlier
        # A resumed attempt gets the files back, but not git's history.
        self._earlier_commits = earlier.commits or ()
        self._setup_commits: list[str] = []

    def exclude_setup_commits(self) -> None:
        """Note the commits that are there after the arm's set-up, which are not the agent's."""
        self._setup_commits = self._run_git("rev-list", "--no-walk", "--all").split()[: limits.COMMITS]

    def make_done_check(self) -> Callable[[Transcript], bool] | None:
        """Return a test of whether a phase has settled all the task's checks, or None if it must run to its end."""
        if not self._spec.may_end_early:
            return None
        before = self.activity.tool_use.skills if self.activity.tool_use else ()
        wanted = {str(check.value) for check in self._spec.task.checks}.difference(before)
        return lambda transcript: transcript.turns > 0 and wanted <= set(self._list_skills(transcript))

    def add_phase(self, run: AgentRun) -> None:
        """Add what one finished phase said and did."""
        so_far, phases = self.activity, self._spec.arm.phases
        # A step with no model, such as a formatter after the agent, does not speak for it.
        is_speaker = run.spec.phase.has_model or not any(phase.has_model for phase in phases)
        reply = self._scrub(run.final_message).decode(errors="replace") if is_speaker else so_far.reply
        tool_use = None
        if so_far.tool_use is not None and not run.may_hide_requests:
            tool_use = so_far.tool_use.merge(self._read_tool_use(run.meter.transcript))
        self.activity = Activity(reply, (*self._earlier_commits, *self._read_commits()), tool_use)

    def _list_skills(self, transcript: Transcript) -> list[str]:
        return list_loaded_skills(self._spec.checklist, transcript)

    def _read_tool_use(self, transcript: Transcript) -> ToolUse:
        commands, tools, failed = [], [], []
        for call in transcript.tool_calls:
            ran = [] if _NOT_A_SHELL.search(call.name) else tool_calls.shell_commands(call)
            forms = [form for argv in ran for form in spell_as_given(argv)]
            if tool_calls.was_run(call):
                commands += [form for argv in ran for form in spell_command(argv)]
            if tool_calls.has_succeeded(call):
                tools += [*tool_calls.tool_names(call), *forms]
            elif tool_calls.was_run(call):
                failed += [*tool_calls.tool_names(call), *forms]
        found = {"commands": commands, "tools": tools, "skills": self._list_skills(transcript), "failed_tools": failed}
        return ToolUse(**{key: tuple(map(self._clean, dict.fromkeys(names))) for key, names in found.items()})

    def _clean(self, text: str) -> str:
        return self._scrub(text.encode(errors="replace")).decode(errors="replace")

    def _read_commits(self) -> list[str]:
        """Return the message of each commit on any branch that neither we nor the set-up made, oldest first."""
        # The repository starts with no reflog, and git makes one at the first commit. Most trials are spared a sandbox.
        if not (os.path.lexists(self._session.tree / ".git/logs") or self._spec.task.checks_of_kind("commit")):
            return []
        options = ["--no-show-signature", "--no-notes", "--encoding=UTF-8", "-z", "--format=%ct %P%n%B", "--topo-order"]
        known = [f"^{commit}" for commit in self._setup_commits]
        revisions = [f"--max-count={limits.COMMITS}", "--ignore-missing", "HEAD", "--branches", *known, "--"]
        entries = (entry.partition("\n") for entry in self._run_git("log", *options, *revisions).split("\0") if entry)
        return [message.strip() for head, _, message in entries if head.split() != [str(INITIAL_COMMIT_TIME)]][::-1]

    def _run_git(self, *arguments: str) -> str:
        """Run git in the sandbox, since the repository's settings are the agent's and can name programs to run."""
        session = self._session
        services, session.services_command = session.services_command, None
        try:
            env = {"GIT_CONFIG_GLOBAL": os.devnull, "PATH": ":".join(session.sandbox.search_path)}
            result = session.run(["git", "-c", "safe.directory=*", *arguments], timeout=_GIT_SECONDS, env=env)
        finally:
            session.services_command = services
        if self._spec.task.checks_of_kind("commit"):
            if result.timed_out:
                raise FaultError(FaultKind.SANDBOX, "git timed out while listing the agent's commits")
            if result.exit_code in (126, 127):
                raise FaultError(FaultKind.SETUP, "a `commit` check needs git, which the task's image lacks")
        # Otherwise a failure means that the agent removed or broke the repository, and so left no commit.
        return self._scrub(result.stdout).decode(errors="replace") if result.exit_code == 0 else ""
