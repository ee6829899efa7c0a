"""The default suite command spares pytest some garbage collection, and must not spare the work any."""

SUITE = """
import weakref
import work


def test_a_cycle_made_on_import_is_collected_unasked():
    alive = weakref.ref(work.cycles.pop())
    kept = [[] for _ in range(2_000_000) if alive()]
    assert alive() is None, len(kept)
"""
WORK = "class Node: pass\ncycles = [Node()]\ncycles[0].itself = cycles[0]\n"


def test_the_graded_code_has_its_garbage_collected(lab):
    files = {"instruction.md": "Make a cycle.", "repo/work.py": "", "references/careful/work.py": WORK}
    lab.write({f"task/{name}": text for name, text in (files | {"tests/test_work.py": SUITE}).items()})
    assert lab.cli("grade", "task", "task/references/careful").returncode == 0
