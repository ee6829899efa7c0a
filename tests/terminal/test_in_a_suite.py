from fairtrial.core import limits
from fairtrial.grading.results import read_suite_results

SUITE = """
    import os, pkgutil
    import fairtrial
    from fairtrial.terminal import Terminal

    def test_answer():
        assert [module.name for module in pkgutil.iter_modules(fairtrial.__path__)] == ["terminal"]
        with Terminal(["cat", "answer.txt"]) as terminal:
            terminal.wait(60)
            terminal.save(os.environ["FAIRTRIAL_RESULTS"] + "/play.cast")
            assert "right" in terminal.screen.text
"""


def test_a_suite_gets_the_terminal_alone_and_its_recording_is_kept(lab):
    lab.quick_task().write({"tasks/first/task.toml": "", "tasks/first/tests/test_it.py": SUITE})
    lab.experiment(design={"repeats": 1}).run()
    assert "right" in lab.evidence("first.1.treated", "suite.play.cast")
    assert "wrong" in lab.evidence("first.1.plain", "suite.play.cast")


def test_recordings_past_the_limits_are_dropped_without_harm_to_the_score(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SUITE_RECORDING_BYTES", 10)
    monkeypatch.setattr(limits, "SUITE_RECORDINGS", 4)
    for name, size in {"a": 6, "b": 6, "d": 3, "e": 1}.items():
        (tmp_path / f"{name}.cast").write_text("x" * size)
    (tmp_path / "c.cast").symlink_to("e.cast")
    (tmp_path / "metrics.json").write_text('{"primary": 1}')
    results = read_suite_results(tmp_path)
    assert set(results.raw) == {"metrics.json", "a.cast", "d.cast"}
    assert (results.metrics, results.unreadable) == ({"primary": 1}, [])
