"""Accidents around a run: each is survived, or stops it with its cause named."""

import os
import subprocess

import pytest

from support.lab import FAIRTRIAL, SOLVE, scores, wait_until


def into_closed_pipe(lab, *arguments, stream="stdout"):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: closed}
        return subprocess.run([*FAIRTRIAL, *arguments], cwd=lab.root, **streams)


def test_a_closed_pipe_changes_no_exit_code(lab):
    lab.experiment()
    assert into_closed_pipe(lab, "run", "--trials", "1", stream="stderr").returncode == 3
    for command, code in {"run": 0, "gate --require better": 4, "--help": 0, "--version": 0}.items():
        done = into_closed_pipe(lab, *command.split())
        assert (command, done.returncode) == (command, code)
        assert b"pipe" not in done.stderr.lower().replace(bytes(lab.root), b"")
    assert into_closed_pipe(lab, "--no-such-flag", stream="stderr").returncode == 2
    assert subprocess.run(["sh", "-c", '"$@" >&- 2>&-', "sh", *FAIRTRIAL, "status"], cwd=lab.root).returncode == 0


@pytest.mark.parametrize(
    ("variable", "cause"),
    [("TMPDIR", "temporary folder"), pytest.param("FAIRTRIAL_CACHE", "cache", marks=pytest.mark.slow)],
)
def test_a_folder_that_is_deleted_during_a_run_is_named_and_the_run_resumes(lab, tmp_path, variable, cause):
    (lost := tmp_path / "lost").mkdir()
    (signals := tmp_path / "signals").mkdir()
    waits = f"for i in $(seq 600); do test -e {signals}/go && break; sleep 0.1; done; {SOLVE}"
    lab.experiment({"plain": waits, "treated": waits + ";"}, defaults={"mounts": [str(signals)]})
    env = {variable: str(lost)}
    with lab.start("run", env=env) as process:
        try:
            wait_until(lambda: len(lab.ledger("start")) == 2)
            parts = sorted(lost.glob("fairtrial-*/*/*" if variable == "TMPDIR" else "*"))  # the top folders stay
            subprocess.run(["rm", "-rf", *parts], capture_output=True)  # at once, or the run may end half way through
            (signals / "go").touch()
            stderr = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 3, stderr
    assert cause in stderr.splitlines()[-1]
    assert "was deleted" in stderr.splitlines()[-1]
    assert "disk-full" not in lab.json("status")["faults"]
    assert scores(lab.run(env=env), "plain") == [1, 1]


@pytest.mark.slow
def test_a_file_that_github_would_refuse_is_named(lab):
    lab.experiment({"plain": SOLVE, "treated": "head -c 106000000 /dev/zero > out.log"})
    lab.write({"tasks/first/repo/.gitignore": "*.log\n", "tools/old.log": b"." * 105_000_000})
    assert "tools/old.log" in lab.cli("freeze").stderr
    stderr = lab.cli("run").stderr
    assert stderr.count("out.log") == 1
    assert "GitHub" in stderr
    assert "GitHub" in " ".join(lab.json("verify")["notes"])
