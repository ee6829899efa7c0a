"""Reading a Harbor task's folder, its Dockerfile and its reward."""

import pytest

from fairtrial.config.load import load_experiment
from fairtrial.core.errors import BadInput
from fairtrial.harbor.dockerfile import parse_dockerfile
from fairtrial.harbor.verifier import read_reward
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import TreeEntry
from support.harbor import FROM, harbor_experiment, harbor_task
from support.lab import write_files

REFUSED = {
    "steps": ({"steps": [{"name": "plan"}]}, {"instruction.md": None}, "multi-step"),
    "windows": ({"environment": {"os": "windows"}}, {}, "Linux"),
    "gpu": ({"environment": {"gpus": 1}}, {}, "GPU"),
    "mcp": ({"environment": {"mcp_servers": [{"name": "a"}]}}, {}, "MCP"),
    "separate": ({"verifier": {"environment_mode": "separate"}}, {}, "separate image"),
    "user": ({"agent": {"user": "alice"}}, {}, "user of its own"),
    "key": ({"verifier": {"env": {"KEY": "${JUDGE_KEY}"}}}, {}, "JUDGE_KEY"),
    "typed": ({"environment": {"cpus": "two"}}, {}, "'environment.cpus' must be"),
    "root": ({"environment": {"workdir": "/app/.."}}, {}, "working directory is /,"),
    "compose": ({}, {"environment/docker-compose.yaml": "services: {}\n"}, "compose"),
    "entry": ({}, {"environment/Dockerfile": f'{FROM}ENTRYPOINT ["/serve"]\n'}, "ENTRYPOINT"),
    "un[solved]": ({}, {"solution/solve.sh": None}, "no solution/solve.sh"),
}


def load(lab):
    blobs = BlobStore(lab.root.parent / "blobs")
    return load_experiment(lab.root, lab.record, blobs), blobs


def test_every_refused_task_is_named_at_once_with_patterns_that_leave_them_out(lab):
    harbor_task(lab, "good")
    for name, (keys, files, _) in REFUSED.items():
        harbor_task(lab, name, files, **keys)
    with pytest.raises(BadInput) as error:
        load(harbor_experiment(lab))
    lines = str(error.value).splitlines()
    for name, (_, _, reason) in REFUSED.items():
        assert reason in next(line for line in lines if line.startswith(f"  tasks/{name}: "))
    patterns = [pattern.strip('"') for pattern in lines[-1].rpartition(": ")[2].split(", ")]
    assert [task.name for task in load(lab.change(tasks=[*patterns, "tasks/*"]))[0].tasks] == ["good"]
    for tasks, message in ((["tasks/*", "!tasks/typo"], "matches no folder"), (["!tasks/good"], "leaves no task")):
        with pytest.raises(BadInput, match=message):
            load(lab.change(tasks=tasks))


def test_legacy_keys_defaults_and_canaries(lab):
    instruction = b"\xef\xbb\xbf<!-- a Canary GUID -->\r\n# canary 2\r\n\r\n  Do it.\r\n# the canary stays\r\n"
    environment = {"memory": "2G", "storage": "10G", "allow_internet": False, "env": {"A": "${A:-b}"}}
    harbor_task(lab, files={"instruction.md": instruction}, environment=environment)
    experiment, blobs = load(harbor_experiment(lab))
    (task,) = experiment.tasks
    assert blobs.read(task.instruction) == b"  Do it.\n# the canary stays\n"
    assert (task.environment.memory, task.env, task.references[0].solution.network) == (2 << 30, {"A": "b"}, False)


def test_a_task_of_ours_is_never_taken_for_harbors(lab):
    harbor_task(lab, "empty", {"task.toml": ""})
    lab.quick_task("ours").write({"tasks/ours/tests/test.sh": "true", "tasks/ours/environment/Dockerfile": FROM})
    assert [bool(task.harbor) for task in load(harbor_experiment(lab))[0].tasks] == [True, False]
    with pytest.raises(BadInput, match="unknown key 'environment'"):
        load(lab.quick_task("ours", environment={"A": "b"}))


def test_a_plain_dockerfile_places_files_as_an_engine_would():
    one, two = TreeEntry("file", "1"), TreeEntry("exec", "2")
    text = f"""{FROM}# a comment
    ENV TOP=/app \\
        WORDS="two words" PATH=/app/bin:$PATH
    env OLD style here
    WORKDIR $TOP
    COPY a.txt .
    COPY a.txt b.txt
    COPY ["a.txt", "with space/"]
    WORKDIR sub
    COPY src ../lib
    CMD ["bash"]
    """
    found = parse_dockerfile(text, {"a.txt": one, "src/deep/run": two})
    assert (found.needs_engine, found.workdir) == ("", "/app/sub")
    assert found.env == {"TOP": "/app", "WORDS": "two words", "PATH": "/app/bin:$PATH", "OLD": "style here"}
    files = {"a.txt": one, "b.txt": one, "with space/a.txt": one, "lib/deep/run": two, "sub": TreeEntry("dir", "")}
    assert found.files_under("/app") == files


@pytest.mark.parametrize(
    "line",
    ["RUN true", "ADD a /app", "COPY --chmod=7 a /app/", "COPY * /app/", "COPY gone /app/", "WORKDIR $HOME", FROM],
)
def test_anything_more_needs_an_engine(line):
    assert parse_dockerfile(f"{FROM}WORKDIR /app\n{line}\n", {"a": TreeEntry("file", "1")}).needs_engine


def test_a_here_document_holds_no_instructions():
    found = parse_dockerfile(f"{FROM}WORKDIR /app\nRUN cat <<'END' > a.py\nfrom os import path\nuser = 1\nEND\n", {})
    assert (found.workdir, found.refusals) == ("/app", {})


@pytest.mark.parametrize(
    ("files", "metrics"),
    [
        ({"reward.txt": b" 0.5\r\n"}, {"primary": 0.5}),
        ({"reward.txt": "1", "reward.json": '{"reward": 0, "speed": 7}'}, {"primary": 0, "speed": 7}),
        ({"reward.json": '{"base": 1, "primary": 0}'}, {"base": 1, "primary": 0}),
        ({"reward.txt": "1", "reward.json": "{"}, {}),
        ({"reward.json": '{"reward": 0, "primary": 1}'}, {}),
        ({"reward.json": '{"speed": 1}'}, {}),
        *(({"reward.txt": text}, {}) for text in ("", "nan", "1 1", b"\xff")),
    ],
)
def test_rewards(tmp_path, files, metrics):
    write_files(tmp_path, files)
    results = read_reward(tmp_path)
    assert (results.metrics, bool(results.unreadable)) == (metrics, not metrics)
