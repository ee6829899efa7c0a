"""The Action's two steps. `check` runs before anything is installed, so it uses the standard library alone."""

import html
import json
import os
import posixpath
import re
import secrets
import signal
import subprocess
import sys
import tempfile
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SUMMARY_BYTES = 1_000_000  # GitHub drops a step's whole summary beyond 1 MiB
OUTCOMES = {0: "passed", 1: "failed", 4: "undecided"}
FAIRTRIAL = [sys.executable, "-I", "-m", "fairtrial"]


class Problem(Exception):
    """Something that the workflow's owner must fix."""


def git(*arguments: str, stdin: bytes = b"", **env: str) -> bytes:
    command = ["git", "--literal-pathspecs", "-c", f"core.hooksPath={os.devnull}", *arguments]
    done = subprocess.run(
        command, cwd=os.environ["GITHUB_WORKSPACE"], input=stdin, capture_output=True, env=os.environ | env
    )
    if done.returncode:
        raise Problem(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace')}")
    return done.stdout


def listing(commit: str, *paths: str) -> bytes:
    return git("ls-tree", "-r", "-z", "--full-tree", commit, "--", *paths) if paths else b""


def input_paths(name: str) -> list[str]:
    lines = os.environ[f"INPUT_{name.upper()}"].splitlines()
    paths = [posixpath.normpath(line.strip()) for line in lines if line.strip()]
    for path in paths:
        if path.split("/")[0] in ("", ".", "..") or "*" in path:
            raise Problem(f"The input '{name}' has '{path}'. Give a path below the repository's top, with no glob.")
    return paths


@dataclass(frozen=True)
class Change:
    """The treatment's paths, and the commits before and after the pull request."""

    base: str
    merged: str
    experiment: str
    files: list[str]
    skills: list[str]

    @property
    def paths(self) -> list[str]:
        return self.files + self.skills


def read_change() -> Change:
    if os.environ["GITHUB_EVENT_NAME"] != "pull_request":
        raise Problem("This action runs only on the pull_request event.")
    # With the merge commit, a branch that is merely behind does not seem to undo the base branch's later edits.
    merged = os.environ["GITHUB_SHA"]
    try:
        base, _ = git("rev-parse", f"{merged}^1", f"{merged}^2").decode().split()
    except Problem:
        raise Problem(
            "The base branch is missing. Run actions/checkout first, with fetch-depth: 0 and no ref."
        ) from None
    experiments, files, skills = map(input_paths, ("experiment", "files", "skills"))
    if len(experiments) != 1 or not files + skills:
        raise Problem("Give one folder as the input 'experiment', and at least one path in 'files' or 'skills'.")
    for path in files + skills:
        if posixpath.commonpath([path, experiments[0]]) in (path, experiments[0]):
            raise Problem(f"'{path}' overlaps the experiment, which a pull request must not supply. Move one of them.")
    return Change(base, merged, experiments[0], files, skills)


def reason_to_skip(change: Change) -> str | None:
    file = f"{change.experiment}/experiment.toml"
    if not listing(change.base, file):
        if not listing(change.merged, file):
            raise Problem(f"Neither branch has {file}. Fix the input 'experiment'.")
        return f"{file} is not on the base branch yet. It will test the pull requests after this one."
    if listing(change.base, *change.paths) == listing(change.merged, *change.paths):
        absent = ", ".join(path for path in change.paths if not listing(change.base, path))
        typo = f" Neither branch has {absent}: check the spelling." if absent else ""
        return f"This pull request does not change {', '.join(change.paths)}.{typo}"
    if os.environ["INPUT_KEY_NAME"] and os.environ["HAS_KEY"] != "true":
        if gets_secrets():
            raise Problem("The input 'key' is empty. Add the secret, or set key-name to '' if no key is needed.")
        return (
            "There is no key: GitHub withholds secrets from forks and Dependabot, so this change was NOT tested. "
            "To test it, review it and push it to a branch of this repository."
        )
    return None


def gets_secrets() -> bool:
    pull = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes()).get("pull_request") or {}
    # GitHub documents that a fork's payload can be empty, and a deleted fork's repository is null.
    head, base = ((pull.get(side, {}).get("repo") or {}).get("full_name") for side in ("head", "base"))
    return bool(head and head == base) and os.environ.get("GITHUB_ACTOR") != "dependabot[bot]"


def check() -> int:
    if os.environ["INPUT_REQUIRE"] not in ("no-harm", "not-worse", "better"):
        raise Problem("The input 'require' must be no-harm, not-worse or better.")
    if not re.fullmatch(r"([A-Za-z_]\w*)?", os.environ["INPUT_KEY_NAME"], re.ASCII):
        raise Problem("The input 'key-name' must be the name of a variable, such as OPENAI_API_KEY, and not the key.")
    # The upload would refuse such a name only after the money was spent.
    if re.search(r'[":<>|*?\\/\r\n]', os.environ["INPUT_ARTIFACT"]):
        raise Problem("The input 'artifact' cannot hold a line break or any of \" : < > | * ? \\ /")
    if reason := reason_to_skip(read_change()):
        announce("notice", "skipped", reason)
    else:
        set_output("ready", "true")
    return 0


def tree_of(commit: str, paths: list[str], scratch: Path) -> str:
    """A git tree of just these paths. The pull request's files are never checked out, so no link is followed."""
    index = str(scratch / f"{commit}.index")
    git("update-index", "-z", "--index-info", stdin=listing(commit, *paths), GIT_INDEX_FILE=index)
    return git("write-tree", GIT_INDEX_FILE=index).decode().strip()


def add_treatment(config: dict[str, Any], change: Change, scratch: Path) -> None:
    """Gives the control the base branch's treatment, and the other arm the pull request's."""
    arms, control = config.get("arms", {}), config.get("design", {}).get("control")
    if len(arms) != 2 or control not in list(arms) or any(arm != arms[control] for arm in arms.values()):
        raise Problem("experiment.toml needs two identical arms, one of them design.control. The action treats them.")
    shared = config.get("defaults", {}) | arms[control]
    if change.files and "files" in shared:
        raise Problem("experiment.toml sets 'files', which the action would replace. Put those files in the tasks.")
    config["design"].pop("a_a", None)
    top = "/".join(".." for _ in change.experiment.split("/"))
    # A task's tree may hold an older copy, which would outlive a deletion.
    stale = ["/" + re.sub(r"([\\?\[\]])", r"\\\1", path) for path in change.paths]
    for name, arm in arms.items():
        commit = change.base if name == control else change.merged
        arm["remove"] = as_list(shared.get("remove", [])) + stale
        if listing(commit, *change.files):
            arm["files"] = {"git": top, "commit": tree_of(commit, change.files, scratch)}
        if skills := [{"git": top, "commit": commit, "path": path} for path in change.skills if listing(commit, path)]:
            arm["skills"] = as_list(shared.get("skills", [])) + skills


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def prepare(change: Change, scratch: Path) -> Path:
    """The base branch's experiment, treated. In a work tree of its own, even a task's HEAD means the base branch."""
    import tomlkit

    from fairtrial.core.errors import BadInput
    from fairtrial.core.text import decode_text_file

    git("worktree", "add", "--detach", str(scratch / "base"), change.base)
    file = scratch / "base" / change.experiment / "experiment.toml"
    try:
        config = tomlkit.parse(decode_text_file(file.read_bytes(), file.name)).unwrap()
    except (BadInput, ValueError) as error:
        raise Problem(f"The base branch's experiment.toml cannot be read: {error}") from None
    if os.environ["INPUT_REQUIRE"] == "better" and config.get("decision", {}).get("asks") == "no-loss":
        raise Problem('asks = "no-loss" never gives the verdict better. Require not-worse, or set asks = "gain".')
    add_treatment(config, change, scratch)
    file.write_text(tomlkit.dumps(config), encoding="utf-8")
    return file.parent


def run_logged(command: list[str], folder: Path, env: dict[str, str]) -> tuple[int, str]:
    """The exit code and the last lines. Output can quote an agent, so the runner must not obey it."""
    token, last = secrets.token_hex(16), deque[str](maxlen=30)
    print(f"::stop-commands::{token}", flush=True)
    try:
        with subprocess.Popen(
            command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        ) as process:
            # To cancel a job, the runner signals only this process, and the run must not go on spending without it.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda received, _: process.send_signal(received))
            for line in process.stdout or ():
                print(line, end="", flush=True)
                last.append(line)
    finally:
        print(f"\n::{token}::", flush=True)
    return process.returncode, "".join(last)


def test() -> int:
    key, key_name = os.environ.pop("INPUT_KEY"), os.environ["INPUT_KEY_NAME"]
    change, scratch = read_change(), Path(tempfile.mkdtemp(prefix="fairtrial-", dir=os.environ["RUNNER_TEMP"]))
    folder, record = prepare(change, scratch), str(scratch / "record")
    set_output("record", record)  # first, so that a cancelled job still keeps what it paid for
    env = os.environ | ({key_name: key} if key_name else {})
    code, last = run_logged([*FAIRTRIAL, "run", "--record", record], folder, env)
    if code not in (0, 3):  # an unfinished run may already show harm, and otherwise the gate says that it cannot decide
        raise Problem(f"The experiment could not run (exit {code}).\n{last}")
    gate = [*FAIRTRIAL, "gate", "--record", record, "--require", os.environ["INPUT_REQUIRE"], "--format", "md"]
    done = subprocess.run(gate, cwd=folder, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode not in OUTCOMES or not done.stdout:
        raise Problem(f"There is no result.\n{last}{done.stderr}")
    summarise(done.stdout)
    set_output("outcome", OUTCOMES[done.returncode])
    print(f"{'::error::' * bool(done.returncode)}fairtrial: {OUTCOMES[done.returncode]}. The job summary says why.")
    return done.returncode


def append(variable: str, data: bytes) -> None:
    with open(os.environ[variable], "ab") as file:
        file.write(data)


def set_output(name: str, value: str) -> None:
    append("GITHUB_OUTPUT", f"{name}={value}\n".encode())


def summarise(markdown: str) -> None:
    data = markdown.encode(errors="replace")
    if len(data) > SUMMARY_BYTES:
        data = data[:SUMMARY_BYTES].rpartition(b"\n")[0] + b"\n\nCut to fit. `fairtrial report` prints all of it.\n"
    append("GITHUB_STEP_SUMMARY", data)


def announce(level: str, outcome: str, message: str) -> None:
    set_output("outcome", outcome)
    summarise(f"**fairtrial: {outcome}.**\n\n<pre>{html.escape(message, quote=False)}</pre>\n")
    escaped = message.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    print(f"::{level}::fairtrial: {outcome}. {escaped}")


if __name__ == "__main__":
    try:
        sys.exit({"check": check, "test": test}[sys.argv[1]]())
    except Problem as problem:
        announce("error", "error", str(problem))
        sys.exit(2)
