"""A scripted model redrafts really mined tasks, through the sandbox and the gateway."""

import shutil

import pytest

from fairtrial.core.errors import BadInput, Unfinished
from fairtrial.mining.command import mine_tasks
from fairtrial.mining.redraft import RedraftOptions, redraft_instructions
from fairtrial.mining.results import MineOptions
from support.agents import KEY, installed, operator
from support.history import python_project
from support.model_server import ModelServer, Say

GOOD = "Give the calculator a way to multiply a number, as its callers have asked."


class RecordedProgress:
    def __init__(self):
        self.lines = []
        self.say = self.lines.append

    def count(self, *_):
        pass


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    root = tmp_path_factory.mktemp("redraft")
    mine_tasks(python_project(root / "repo", tasks=1).root, root / "tasks", MineOptions(limit=1))
    return root


@pytest.fixture
def task(mined, tmp_path, monkeypatch):
    monkeypatch.setenv("DRAFT_KEY", KEY)
    return next((shutil.copytree(mined, tmp_path / "copy") / "tasks").glob("add-double-*"))


def answers(*texts):
    left = list(texts)
    return lambda seen: Say(left.pop(0) if left[1:] else left[0])


def redo(task, server):
    redraft_instructions(
        [task],
        RedraftOptions("scribe-1", base_url=f"{server.url}/v1", api_key_env="DRAFT_KEY"),
        said := RecordedProgress(),
    )
    return "\n".join(said.lines)


def test_a_leak_is_sent_back_and_the_sound_answer_is_kept_credited_and_never_redone(task):
    leak = "<instruction>Add a function whose body is return number * 2 here.</instruction>"
    with ModelServer(answers(leak, f"Here it is.\n<instruction>\n{GOOD}\n</instruction>")) as server:
        assert redo(task, server) == "scribe-1 redrafted 1 instruction."
        assert redo(task, server) == "scribe-1 redrafted 0 instructions."
    first, second = server.requests
    assert all(part in first.text for part in ("Callers need calc.double", "def test_double", "+    return number * 2"))
    assert "refused, because it gave away" in second.text
    assert (first.model, first.key) == ("scribe-1", KEY)
    text = (task / "instruction.md").read_text()
    assert text.startswith(f"{GOOD}\n\n") and "`def double(number)`" in text and "scribe-1" not in text
    assert (task / "task.toml").read_text().count("model-written: redrafted by scribe-1.") == 1


def test_an_instruction_that_the_user_edited_is_left_alone(task):
    (task / "instruction.md").write_text("Mine: add double.\n")
    with ModelServer(answers(f"<instruction>{GOOD}</instruction>")) as server:
        assert "not as it was mined" in redo(task, server)
    assert (server.requests, (task / "instruction.md").read_text()) == ([], "Mine: add double.\n")


def test_a_model_that_fails_changes_nothing(task):
    before = [(task / name).read_bytes() for name in ("instruction.md", "task.toml")]
    with ModelServer(answers("I would rather not do that, as it happens.")) as server:
        assert "3 answers were refused" in redo(task, server)
    with ModelServer(fail=lambda seen: "401") as server, pytest.raises(Unfinished) as stopped:
        redo(task, server)
    assert KEY not in str(stopped.value)
    assert [(task / name).read_bytes() for name in ("instruction.md", "task.toml")] == before


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"model": "unheard-of"}, "Add --agent, or --base-url"),
        ({"model": "sonnet", "agent": "claude"}, "Did you mean 'claude-code'"),
        ({"model": "sonnet", "api_key_env": "NO_SUCH_VARIABLE"}, "not set"),
        ({"model": "m", "base_url": "localhost"}, "must be an address"),
    ],
)
def test_the_options_are_checked_before_any_work(keys, remedy):
    with pytest.raises(BadInput, match=remedy):
        RedraftOptions(**keys)


@pytest.mark.slow
def test_a_real_agent_redrafts(task, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/claude").symlink_to(next(installed("claude-code").program.parent.glob("**/bin/claude.exe")))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    with ModelServer(answers(f"<instruction>{GOOD}</instruction>")) as server:
        for name, value in operator(tmp_path / "home", ANTHROPIC_API_KEY=KEY, ANTHROPIC_BASE_URL=server.url).items():
            monkeypatch.setenv(name, value)
        redraft_instructions([task], RedraftOptions("sonnet"))
    assert (task / "instruction.md").read_text().startswith(GOOD)
