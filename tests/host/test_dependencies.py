import os
import shutil

import pytest

from support.lab import SOLVE, findings, scores, trials_of, write_files

BUILD = "mkdir -p vendor node_modules/lib; date +%s%N | tee vendor/lib.txt node_modules/lib/id > ~/.toolrc"
EDITABLE = """
python -m venv --without-pip .venv
site=$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')
echo 'RATE = 2' > $site/library.py
"""
OLD = "from library import RATE\n\n\ndef price_with_tax(amount_in_cents):\n    return amount_in_cents\n"
NEW = OLD.replace("return amount_in_cents", "return amount_in_cents * RATE + 0 * len('a telling line')")


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, tmp_path, monkeypatch):
    """Each test builds for itself, but the sandbox's Python is built once."""
    shared = tmp_path_factory.getbasetemp() / "python"
    shared.mkdir(exist_ok=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/python").symlink_to(shared)
    monkeypatch.setenv("FAIRTRIAL_CACHE", str(tmp_path / "cache"))


def builds(lab):
    return [path for path in (lab.root.parent / "cache/dependencies").iterdir() if path.is_dir()]


def python_task(lab, install):
    lab.write(
        {
            "tasks/tax/instruction.md": "Make price_with_tax use RATE.\n",
            "tasks/tax/task.toml": f"setup = '''{EDITABLE}{install}'''\n",
            "tasks/tax/repo/lib/shop.py": OLD,
            "tasks/tax/references/careful/lib/shop.py": NEW,
            "tasks/tax/tests/test_tax.py": "import shop\n\ndef test_tax():\n    assert shop.price_with_tax(3) == 6\n",
        }
    )


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
def test_dependencies_are_built_once_reach_every_trial_unharmed_and_are_not_delivered(lab, sandbox):
    suite = 'cmp vendor/lib.txt node_modules/*/id && grep -qx right answer.txt && n=1; echo "{\\"primary\\": ${n-0}}"'
    lab.quick_task(
        setup=BUILD + "; echo no > README.md", suite={"command": suite + " > $FAIRTRIAL_RESULTS/metrics.json"}
    )
    look = "cat vendor/lib.txt node_modules/lib/id ~/.toolrc README.md; git status --short; "
    lab.experiment({"plain": look + "rm -r node_modules ~/.toolrc", "treated": look + SOLVE}, sandbox=sandbox)
    result = lab.run()
    (seen,) = {lab.evidence(trial["id"], "1-main.stdout.txt") for trial in result["trials"]}
    (built,) = builds(lab)
    assert seen == (built / "home/.toolrc").read_text() * 3 + "A small project.\n"
    assert (scores(result, "plain"), scores(result, "treated")) == ([0, 0], [1, 1])
    assert [trial["flags"] for trial in trials_of(result, "plain")] == [["no-change"]] * 2
    assert "vendor" not in lab.evidence(trials_of(result, "treated")[0]["id"], "delivered.diff")


def test_tasks_share_a_build_only_of_files_that_they_share(lab):
    for name, lock in {"a": "1", "b": "1", "c": "2"}.items():
        lab.quick_task(name, setup="ls > ~/.saw", setup_files="*.lock")
        lab.write({f"tasks/{name}/repo/deps.lock": lock, f"tasks/{name}/repo/later-fix.txt": name})
    lab.experiment().cli("calibrate")
    assert [(build / "home/.saw").read_text() for build in builds(lab)] == ["deps.lock\n"] * 2


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
def test_an_editable_install_leads_to_the_trials_own_tree(lab, sandbox):
    python_task(lab, "echo $PWD/lib > $site/shop.pth")
    show = "; python -c 'import shop; print(shop.price_with_tax(3))'"
    lab.experiment({"plain": "true" + show, "treated": "sed -i '$s/$/ * RATE/' lib/shop.py" + show}, sandbox=sandbox)
    result = lab.run()
    assert (scores(result, "plain"), scores(result, "treated")) == ([0, 0], [1, 1])
    assert lab.evidence(trials_of(result, "treated")[0]["id"], "1-main.stdout.txt") == "6\n"


@pytest.mark.parametrize(
    ("install", "said"),
    [
        ("cp lib/shop.py $site", "site-packages/shop.py), and what imports it would miss the agent's edits"),
        (f'cat > $site/shop.py <<"END"\n{NEW}# and more\nEND', "already holds the reference's change"),
        ("echo no such package >&2; exit 3", "setup exited 3. Fix `setup` in task.toml.\n    | no such package"),
        ("no-such-tool", "list it in `programs`"),
    ],
)
def test_calibration_refuses_another_copy_of_the_project_and_a_failed_setup(lab, install, said):
    python_task(lab, install)
    (problem,) = lab.experiment().json("calibrate", code=1)["problems"]
    assert said in problem


def test_a_program_outside_the_system_is_shown_without_its_neighbours(lab, tmp_path):
    write_files(
        tmp_path / "own", {"bin/fetcher": "#!/bin/sh\nls $(dirname $(readlink -f $0)) > ~/.saw\n", "bin/key": ""}
    )
    lab.quick_task(setup="fetcher sync").experiment()
    lab.cli("calibrate", env={"PATH": f"{tmp_path}/own/bin:{os.environ['PATH']}"})
    assert (builds(lab)[0] / "home/.saw").read_text() == "fetcher\n"
    lab.quick_task(setup="true", programs=["fetcher"])
    assert "needs the program `fetcher`, which is not on PATH" in lab.cli("calibrate", code=2).stderr


def test_a_build_that_was_lost_is_proven_again_and_a_replay_asks_before_it_builds(lab):
    suite = 'test -z "$(cat ~/.version)" && grep -qx right answer.txt && n=1 || n=0; echo "{\\"primary\\": $n}"'
    lab.quick_task(
        setup='echo "$GOPROXY" > ~/.version', suite={"command": suite + " > $FAIRTRIAL_RESULTS/metrics.json"}
    )
    assert "rebuilt" not in findings(lab.experiment().run("--trials", 2, code=3, env={"GOPROXY": ""}))
    shutil.rmtree(builds(lab)[0])
    assert "Calibration no longer holds" in lab.cli("run", code=1, env={"GOPROXY": "off"}).stderr
    assert len(lab.ledger("start")) == 2
    shutil.rmtree(builds(lab)[0])
    result = lab.run(env={"GOPROXY": ""})
    assert "first" in findings(result)["rebuilt"]
    assert scores(result, "treated") == [1, 1]
    shutil.rmtree(builds(lab)[0])
    assert "add: --build" in lab.cli("verify", "--replay", code=2).stderr
    assert builds(lab) == []
    assert lab.json("verify", "--replay", "--build", env={"GOPROXY": ""})["ok"]


def test_an_image_that_bubblewrap_cannot_use_is_a_finding(lab):
    found = lab.quick_task(image="python:3.12", cpus=2).experiment(sandbox="bubblewrap").json("calibrate")
    assert [w["message"] for w in found["warnings"] if w["code"] == "no-container"] == [
        "first: the sandbox is bubblewrap, which does not apply the task's image and limit on CPUs. "
        'For that, set sandbox = "podman" or "docker".'
    ]
