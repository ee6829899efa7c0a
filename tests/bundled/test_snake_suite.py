"""The snake suite, through the real grader, on correct games and on games broken in one way each."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

import fairtrial
from fairtrial.config.inputs import InputReader
from fairtrial.config.schema import TaskFile
from fairtrial.config.tasks import load_task
from fairtrial.grading.grader import Grader
from fairtrial.grading.results import PASSED
from fairtrial.trees.scan import read_folder
from fairtrial.workflows.project import ExperimentPaths, open_project
from support.lab import write_files

TASK = Path(fairtrial.__file__).parent / "bundled/snake/tasks/snake"
CAREFUL, WIDE, NAIVE = ((TASK / f"references/{name}/snake.py").read_text() for name in ("careful", "wide", "naive"))
TURN = "game.turn(TURNS[key])"
GROW = "self.over = self.food is None\n        else:\n            self.snake.pop()"

# The test that must fail, the text to replace in the careful game, and its replacement.
# A fault marked True makes the game unplayable in part, so other requirements may fail with it.
FAULTS = {
    "stands still": ("r01_starts", "        game.step()\n", "", True),
    "lacks the down key": ("r02_arrow", "curses.KEY_DOWN: (0, 1), ", "", True),
    "reverses": ("r03_ignores", "if direction != (-self.heading[0], -self.heading[1]):", "if True:", False),
    "reverses on two keys": (
        "r03_two",
        "-self.heading[0], -self.heading[1]",
        "-self.wanted[0], -self.wanted[1]",
        False,
    ),
    "has a fixed seed": ("r04_food", "TICK = 0.1", "TICK = 0.1\nrandom.seed(3)", False),
    "draws other food": ("r05_food", '"█", "*"', '"█", "$"', False),
    "draws another head": ("r06_head", '= "O", ', '= "@", ', False),
    "draws another body": ("r06_head", '"O", "█"', '"O", "#"', False),
    "scores one": ("r07_scores", "POINTS = 10", "POINTS = 1", False),
    "never grows": ("r08_grows_by_one", GROW, "self.over = self.food is None\n        self.snake.pop()", True),
    "grows late": (
        "r08_grows_on_the_step",
        GROW,
        "self.owed = self.snake.pop()\n        elif not vars(self).pop('owed', None):\n            self.snake.pop()",
        False,
    ),
    "wraps at the top": (
        "r09_dies",
        "        hits_wall =",
        "        y += self.height * (y < 0)\n        hits_wall =",
        False,
    ),
    "dies short of a wall": ("r09_dies", "0 <= y < self.height)", "0 <= y < self.height - 1)", False),
    "crosses itself": ("r10_dies", "hits_wall or hits_itself", "hits_wall", False),
    "has no border": ("r11_has", "\n    draw_border(screen, game)", "", True),
    "says something else": ("r12_says", '"GAME OVER"', '"YOU DIED"', False),
    "shows a final score of 0": ("r13_shows", "Final Score: {game.score}", "Final Score: 0", False),
    "ignores q in play": ("r14_q_quits_during", 'if key == ord("q"):', "if False:", False),
    "never restarts": ("r14_r_restarts", 'return key == ord("r")', "return False", False),
    "is slow": ("r15_steps", "TICK = 0.1", "TICK = 0.15", False),
    "speeds up on a key": ("r15_keeps", TURN, TURN + "\n                break", False),
    "needs more room": ("r16_plays", "MIN_ROWS = 20, 10", "MIN_ROWS = 21, 10", False),
    "crashes after a small game": (
        "r16_plays",
        "put(screen, row, (columns - len(text)) // 2, text)",
        "screen.addstr(row, (columns - 30) // 2, text)",
        False,
    ),
}

# Other looks that the instruction allows.
LOOKS = {
    "border of stars": (CAREFUL, dict.fromkeys("┌┐└┘─│", "*")),
    "score in an ASCII border": (
        CAREFUL,
        dict.fromkeys("┌┐└┘", "+")
        | {"─": "-", "│": "|", "    screen.refresh()": '    put(screen, 1, 2, f" SCORE: {game.score} ")'}
        | {'put(screen, 0, 1, f"Score: {game.score}")': 'put(screen, 0, 1, "O * GO ON * O")'},
    ),
    "doubled symbols": (WIDE, {'"O "': '"OO"', '"* "': '"**"'}),
    "redrawn whole, opening left": (
        CAREFUL,
        {"screen.erase()": "screen.clear()", "// 2 - back": "// 2 + back", "wanted = (1, 0)": "wanted = (-1, 0)"},
    ),
}


def changed(source, replacements):
    for old, new in replacements.items():
        assert old in source, old
        source = source.replace(old, new)
    return source


@pytest.fixture
def grade(tmp_path):
    """Grades games, a few at a time."""
    with open_project(ExperimentPaths.from_folder(tmp_path)) as project:
        task = load_task(TASK, TaskFile(), InputReader(TASK, project.blobs))
        grader = Grader(task, project.blobs, project.create_host("auto", [TASK]))

        def tree(source):
            write_files(tmp_path / "game", {"snake.py": source.encode()})
            return read_folder(tmp_path / "game", project.blobs, keep=set())

        def timed(tree):
            start = time.monotonic()
            run = grader.run(tree)
            print(f"{time.monotonic() - start:.0f} s, failed {sorted(failures(run))}", flush=True)
            return run

        def grade(*sources):
            with ThreadPoolExecutor(3) as pool:
                return list(pool.map(timed, [tree(source) for source in sources]))

        yield grade


def failures(run):
    tests = {test.partition("::test_")[2]: status for test, status in run.results.tests.items()}
    assert {name[:3] for name in tests} == {f"r{number:02}" for number in range(1, 17)}, run.process.stdout
    return {name for name, status in tests.items() if status != PASSED}


def test_it_passes_correct_games_and_finds_the_faults_that_reading_misses(grade):
    careful, wide, naive = grade(CAREFUL, WIDE, NAIVE)
    assert not failures(careful), careful.process.stdout.decode()
    assert not failures(wide), wide.process.stdout.decode()
    assert failures(naive) == {
        "r08_grows_on_the_step_that_eats",
        "r15_keeps_its_pace_while_a_key_is_held",
        "r16_plays_at_20x10",
    }
    first = min(name for name in careful.results.raw if name.endswith(".cast"))
    events = [json.loads(line) for line in careful.results.raw[first].splitlines()[1:]]
    assert "GAME OVER" in "".join(text for _, _, text in events)


def test_every_requirement_is_stated_and_has_a_broken_game():
    stated = re.findall(r"\*\*R(\d+)\.", (TASK / "instruction.md").read_text())
    assert list(map(int, stated)) == sorted({int(fault[0][1:3]) for fault in FAULTS.values()}) == list(range(1, 17))
    for _, old, new, _ in FAULTS.values():
        compile(changed(CAREFUL, {old: new}), "snake.py", "exec")


@pytest.mark.slow
def test_a_game_broken_in_one_way_fails_the_test_for_it(grade):
    runs = grade(*(changed(CAREFUL, {old: new}) for _, old, new, _ in FAULTS.values()))
    wrong = {}
    for (name, (test, _, _, spreads)), run in zip(FAULTS.items(), runs, strict=True):
        failed = failures(run)
        print(name, sorted(failed))
        others = {found for found in failed if found[:3] != test[:3]}
        if not any(found.startswith(test) for found in failed) or (others and not spreads):
            wrong[name] = run.process.stdout.decode()
    assert not wrong, "\n".join(f"{name}\n{output}" for name, output in wrong.items())


@pytest.mark.slow
def test_other_looks_pass(grade):
    for name, run in zip(LOOKS, grade(*(changed(*look) for look in LOOKS.values())), strict=True):
        assert not failures(run), f"{name}\n{run.process.stdout.decode()}"


@pytest.mark.slow
@pytest.mark.parametrize("spinners", [0, 2], ids=["as-it-is", "busy"])
def test_correct_games_pass_twenty_times_running(grade, spinners):
    with ExitStack() as stack:
        for _ in range(spinners):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        runs = grade(*[CAREFUL, WIDE] * 20)
    assert [run.process.stdout.decode() for run in runs if failures(run)] == []
