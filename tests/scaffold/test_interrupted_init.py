"""`init --from-repo` that is interrupted, resumed, or finds no task."""

import signal

import pytest

from fairtrial.core.errors import BadInput, CheckFailed
from support.comparing import read_files, shell_in
from support.lab import wait_until
from support.shop import SUITE, Mined, add_fruit, path_with_claude, shop

RULES = "Always run `make lint` before you finish.\nUpdate the changelog for every change.\n"


@pytest.fixture(autouse=True)
def claude(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_with_claude(tmp_path))


def two_tasks(root):
    """Only the older task has a copy of the rules and a changelog, so it changes experiment.toml."""
    history = shop(root, (), copy=RULES)
    add_fruit(history, "apple", {"CHANGELOG.md": "Added apples.\n", "copy.md": None})
    add_fruit(history, "banana")
    history.commit("Add guidance", {"AGENTS.md": RULES})
    return history


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_init_can_be_used_and_resumes_to_the_same_files(number, tmp_path):
    two_tasks(tmp_path / "shop")
    # The older commit's tests take long enough for the signal to arrive while they run.
    suite = f"[ -e tests/banana.sh ] || sleep 3\n{SUITE}"
    flags = ("--from-repo", "shop", "--compare", "AGENTS.md", "--order", "newest", "--test-command", suite)
    shell = shell_in(tmp_path, tmp_path)
    with shell.start("init", "cut", *flags) as process:
        wait_until(lambda: (tmp_path / "cut/experiment.toml").exists() or process.poll() is not None)
        process.send_signal(number)
        said = process.communicate()[1]
    if number != signal.SIGKILL:
        assert process.returncode == 3, said
        assert "cut holds an experiment with 1 mined task, of 6 wanted" in said and "fairtrial run cut" in said
    partial = (tmp_path / "cut/experiment.toml").read_text()
    assert [name[:11] for name in shell.json("calibrate", "cut", "--record", "elsewhere")["tasks"]] == ["keep-banana"]
    shell.cli("init", "cut", *flags)
    shell.cli("init", "whole", *flags)
    whole = read_files(tmp_path / "whole")
    assert read_files(tmp_path / "cut") == whole
    assert "/copy.md" in whole["experiment.toml"] and "/copy.md" not in partial


@pytest.mark.slow
def test_more_tasks_update_the_file_around_an_edited_decision_and_never_over_another_edit(tmp_path):
    history, folder = two_tasks(tmp_path / "shop"), tmp_path / "exp"
    file = Mined(history, folder, "AGENTS.md", limit=1, order="newest").file
    first = file.read_text()
    file.write_text(edited := first.replace("repeats = 5", "repeats = 7"))
    with pytest.raises(BadInput, match="is left as it is"):
        Mined(history, folder, "AGENTS.md", order="newest")
    assert file.read_text() == edited
    file.write_text(first.replace("margin = 0.3 ", "margin = 0.22 "))
    made = Mined(history, folder, "AGENTS.md", order="newest")
    assert made.keys["decision"]["margin"] == 0.22 and "that you edited is kept" in made.notes
    assert "/copy.md" in made.keys["defaults"]["remove"] and "/copy.md" not in first


def test_with_no_task_the_error_names_the_commonest_cause_among_the_candidates(tmp_path):
    history = shop(tmp_path / "shop", (), AGENTS=RULES)
    with pytest.raises(CheckFailed, match=r"needs a commit that changes both source and tests.*REVIEW\.md"):
        Mined(history, tmp_path / "exp", "AGENTS.md")
    history.commit("Stock more salt for the winter", {"stock.txt": "salt\nsalt\n", "tests/more.sh": "true\n"})
    for number in range(3):
        history.commit("Count the stock", {"count.txt": str(number)})
    with pytest.raises(CheckFailed, match=r"1 of 1 candidate.*pass without the fix too.*tasks/REVIEW\.md") as error:
        Mined(history, tmp_path / "exp", "AGENTS.md")
    assert "changes no test" not in str(error.value) and not (tmp_path / "exp/experiment.toml").exists()
