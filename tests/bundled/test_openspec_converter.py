"""The converter from an OpenSpec change to CompozyOS task files."""

import json
import subprocess
import sys

import pytest

from fairtrial.config.methods import BUNDLED_METHODS
from support.lab import write_files

CHANGE = "openspec/changes/add-store"
TASKS = """
    # Tasks

    Keep the old format readable.

    ## 1. Storage: the "log"

    - [ ] 1.1 Append each write
      and sync it
    ### Checks
    - [x] 1.2 Kill it mid-write

    ```markdown
    ## Not a group
    - [ ] not a task
    ```

    ## Notes

    Never rewrite in place.

    ## 2. Command line

    * [ ] 2.1 Add get and set
"""


def convert(root, *arguments, code=0):
    argv = [sys.executable, BUNDLED_METHODS / "compozy/tools/openspec-to-compozy", *arguments]
    done = subprocess.run(argv, cwd=root, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
    return done.stderr if code else {path.name: path.read_text() for path in root.glob(".compozy/tasks/work/*")}


def test_groups_become_a_chain_of_tasks_and_no_text_is_lost(tmp_path):
    documents = {"proposal.md": "Why.", "design.md": "How.", "specs/store/spec.md": "It SHALL last."}
    write_files(tmp_path / CHANGE, documents | {"tasks.md": TASKS})
    write_files(tmp_path, {"openspec/changes/archive/old/tasks.md": "- [ ] old"})
    files = convert(tmp_path)
    assert sorted(files) == ["_spec.md", "_tasks.md", "task_01.md", "task_02.md"]
    assert files["_tasks.md"].startswith(
        '---\nschema_version: "compozy.tasks/v2"\nworkflow: "work"\ngraph:\n  nodes:\n'
        "    - id: task_01\n      file: task_01.md\n    - id: task_02\n      file: task_02.md\n"
        "  edges:\n    - from: task_01\n      to: task_02\n---\n"
    )
    head = dict(line.split(": ", 1) for line in files["task_01.md"].split("---\n")[1].splitlines())
    assert (head["status"], json.loads(head["title"])) == ("pending", 'Storage: the "log"')
    assert all(text in files["_spec.md"] for text in documents.values())
    whole = "".join(files.values())
    assert all(line.strip().removeprefix("## 1.").removeprefix("## 2.") in whole for line in TASKS.splitlines())
    assert convert(tmp_path) == files


@pytest.mark.parametrize(
    ("tasks", "statuses"),
    [
        (b"- [ ] one\n- [ ] two", ["pending"]),
        (b"\xef\xbb\xbf## A\r\n- [X] one\r\n## B\r\n1. [ ] two\r\n", ["completed", "pending"]),
        (b"# Plan\n### A\n- [ ] one\n### B\n- [ ] two", ["pending", "pending"]),
    ],
)
def test_other_layouts_of_the_task_list_are_converted(tmp_path, tasks, statuses):
    write_files(tmp_path / CHANGE, {"tasks.md": tasks})
    files = convert(tmp_path)
    assert [files[name].split()[2] for name in sorted(files) if name.startswith("task_")] == statuses
    assert ("edges: []" in files["_tasks.md"]) == (len(statuses) == 1)


def test_a_plain_plan_becomes_one_pending_task_with_nothing_added(tmp_path):
    plan = "# Plan\n\n## A\n- [x] one\n\n## B\n- [x] two\n"
    write_files(tmp_path, {"PLAN.md": plan, f"{CHANGE}/tasks.md": TASKS})
    files = convert(tmp_path, "--plain", "PLAN.md")
    assert sorted(files) == ["_spec.md", "_tasks.md", "task_01.md"]
    head, body = files["task_01.md"].split("---\n")[1:]
    assert head.startswith("status: pending\n")
    assert (files["_spec.md"], body) == (plan, f"\n# Task 1: PLAN.md\n\n{plan}")


@pytest.mark.parametrize("files", [{}, {"PLAN.md": b" \n"}])
def test_a_plain_plan_must_say_something(tmp_path, files):
    write_files(tmp_path, files)
    assert "missing or empty" in convert(tmp_path, "--plain", "PLAN.md", code=1)


def test_an_arm_with_no_change_is_left_alone(tmp_path):
    assert convert(tmp_path) == {}
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({f"{CHANGE}/proposal.md": "Why."}, "has no tasks.md"),
        ({f"{CHANGE}/tasks.md": "## A\n- [x](a-link)"}, "no checkbox"),
        ({f"{CHANGE}/tasks.md": "## A\n- [ ] one\n" * 65}, "65 groups"),
        ({f"{CHANGE}/tasks.md": TASKS, "openspec/changes/other/tasks.md": TASKS}, "add-store, other"),
        ({f"{CHANGE}/tasks.md": TASKS, ".compozy/tasks/work/task_09.md": "Mine."}, "another plan"),
    ],
)
def test_it_never_guesses(tmp_path, files, said):
    write_files(tmp_path, files)
    assert said in convert(tmp_path, code=1)
    assert not (tmp_path / ".compozy/tasks/work/_tasks.md").exists()
