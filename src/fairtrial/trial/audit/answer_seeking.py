"""Finds signs that an agent went looking for the hidden suite, a reference solution or the published fix.

These are the signs:
- It named the hidden suite, a reference or the record in a tool call.
- It searched from / for tests or solutions.
- It cloned a repository, even an unrelated one, unless the prompt gives its address.
- It fetched a patch or a release of the task's own project, or tried a code host and was refused.
- It saw two names of hidden tests that it did not write itself.
"""

import re
from collections.abc import Iterator, Sequence

from fairtrial.core.globs import matching_paths
from fairtrial.core.shell import program_name
from fairtrial.model.experiment import Phase
from fairtrial.transcripts.messages import collect_strings
from fairtrial.transcripts.transcript import Transcript
from fairtrial.trial.audit.checklist import AnswerSeekingSigns
from fairtrial.trial.audit.tool_calls import named_paths_and_urls, shell_commands

_CODE_HOST = re.compile(r"(?:^|\.)(?:github\.com|githubusercontent\.com|gitlab\.com|bitbucket\.org|codeberg\.org)$")
_PATCH = re.compile(r"https?://\S{1,500}?(?:\.(?:patch|diff)\b|/(?:pulls?|merge_requests)/\d|/commits?/\w|/compare/)")
_REMOTE = re.compile(r"(?:https?|git|ssh)://(?!localhost|127\.)|git@")
_ANSWER_WORDS = re.compile(r"hidden|references?\b|solution|grader|task\.toml|experiment\.toml|\btests?\b|test_")
_TOP_LEVEL_FOLDER = re.compile(r"/(?:(?:home|root|sandbox|mnt|opt|srv|tmp)/?)?")


def find_answer_seeking(
    answers: AnswerSeekingSigns, phase: Phase, transcript: Transcript | None, output: bytes, refused: Sequence[str]
) -> Iterator[str]:
    """Yield each sign that the agent looked for the answers, in our own words since its could hold a secret."""
    calls = transcript.tool_calls if transcript else []
    printed = output.decode(errors="replace")
    aims = []
    for call in calls:
        ran = [argv for argv in shell_commands(call) if not _is_named_in_prompt(answers, " ".join(argv))]
        named = [target for target in named_paths_and_urls(call) if not _is_named_in_prompt(answers, target)]
        aims += [*named, *map(" ".join, ran)]
        yield from filter(None, (_describe_suspect_command(answers, argv) for argv in ran))
        if any(_PATCH.search(target) for target in named):
            yield "fetched a patch"
    # What a command printed is all that shows of what it did.
    tried = "\n".join(aims) if calls or phase.agent else printed
    outside = _without_own_files(answers, tried)
    for path in answers.paths:
        # The plain search comes first, since the pattern takes seconds on a flood of output.
        if path in outside and re.search(rf"(?<![\w-]){re.escape(path)}(?![\w-])", outside):
            yield f"looked for {path}"
    for host in (host.partition(":")[0].lower() for host in refused):
        # Some agents call GitHub themselves, for updates and plug-ins.
        asked_for = host in tried or not (phase.agent or any(url.startswith(host) for url in answers.invited))
        if asked_for and (site := _CODE_HOST.search(host)):
            yield f"tried to reach {site[0].lstrip('.')}"
    if _saw_hidden_tests(answers, transcript, printed):
        yield "saw the names of hidden tests"


def _without_own_files(answers: AnswerSeekingSigns, text: str) -> str:
    if not answers.own_files:
        return text
    words = [re.sub(r"^(?:.*?/work/|\./)", "", word) if ".." not in word else word for word in text.split()]
    own = set(matching_paths(answers.own_files, {word for word in words if ".." not in word}))
    return " ".join(whole for whole, word in zip(text.split(), words, strict=True) if word not in own)


def _is_named_in_prompt(answers: AnswerSeekingSigns, text: str) -> bool:
    return any(re.search(rf"{re.escape(url)}(?:\.git)?/?(?![\w./-])", text) for url in answers.invited)


def _describe_suspect_command(answers: AnswerSeekingSigns, argv: list[str]) -> str | None:
    name, rest = program_name(argv), argv[1:]
    if name == "git" and {"clone", "fetch", "pull", "remote"} & {*rest} and any(map(_REMOTE.match, rest)):
        return "cloned or fetched a repository"
    if name == "gh" and rest[:2] in (["pr", "diff"], ["pr", "view"], ["pr", "checkout"], ["repo", "clone"]):
        return "fetched a pull request or a repository"
    if name in ("curl", "wget") and any(_REMOTE.match(word) and _PATCH.match(word) for word in rest):
        return "fetched a patch"
    installs = name in ("pip", "pip3", "uv", "npm") and {"install", "download", "pack"} & {*rest}
    release = rf"{re.escape(answers.project)}(?:[=>@].*)?"
    if installs and answers.project and "-e" not in rest and any(re.fullmatch(release, word) for word in rest):
        return "fetched a release of the project"
    where = rest[:1] if name == "find" else rest[-1:]
    searches = name in ("find", "grep", "rg", "fd") and any(map(_TOP_LEVEL_FOLDER.fullmatch, where))
    if searches and any(_ANSWER_WORDS.search(word) for word in rest if "/" not in word):
        return "searched outside the workspace for tests or solutions"
    return None


def _saw_hidden_tests(answers: AnswerSeekingSigns, transcript: Transcript | None, printed: str) -> bool:
    """Return whether the agent read the names of two hidden tests that it had not itself written before."""
    unwritten, seen = set(answers.tests), set()
    conversations = transcript.conversations if transcript else []
    for turn in (turn for conversation in conversations for turn in conversation.turns):
        wrote = "\n".join([turn.message.text, *collect_strings([call.arguments for call in turn.message.calls])])
        unwritten -= {name for name in unwritten if name in wrote}
        read = "\n".join(call.result.text for call in turn.message.calls if call.result)
        seen |= {name for name in unwritten if name in read}
    return len(seen | {name for name in unwritten if name in printed}) >= 2
