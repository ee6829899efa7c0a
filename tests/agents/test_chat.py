"""The built-in `chat` agent: the files that it finds in an answer, and its endpoint's failures."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fairtrial.agents.chat_program import extract_files_from_answer
from support.lab import scores, trials_of

KEY = "made-up-key-0123456789"


@pytest.mark.parametrize(
    ("answer", "known", "expected"),
    [
        ("a.py\n```python\nx\n```\n**pkg/b.py**\n\n```\ny\n```", ["a.py"], {"a.py": "x\n", "pkg/b.py": "y\n"}),
        ("```python\nx\n```\nUse it so:\n```\nprint(1)\n```", ["a.py"], {"a.py": "x\n"}),
        ("This uses `os.path`:\n```\nx\n```", ["a.py"], {"a.py": "x\n"}),
        ("Here is `b.py`:\n```\nx\n```", ["a.py", "b.py"], {"b.py": "x\n"}),
        ("```python\n# b.py\nx\n```", ["a.py", "b.py"], {"b.py": "# b.py\nx\n"}),
        ("```python title=b.py\nx\n```", ["a.py", "b.py"], {"b.py": "x\n"}),
        ("r.md\n````\n```\nx\n```\n````", [], {"r.md": "```\nx\n```\n"}),
        ("a.py\n```\ncut off", ["a.py"], {}),
        ("```\nx\n```", ["a.py", "b.py"], {}),
        ("../out.py\n```\nx\n```\n/etc/x.conf\n```\nx\n```\n.git/a.sh\n```\nx\n```", ["a", "b"], {}),
    ],
)
def test_the_files_in_an_answer(answer, known, expected):
    assert extract_files_from_answer(answer, known, "Do it.") == expected


@pytest.fixture
def endpoint():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.seen.append((self.path, self.headers["Authorization"], body))
            word = "right" if "Be careful." in body["messages"][-1]["content"] else "wrong"
            choice = {"message": {"content": f"answer.txt\n```\n{word}\n```"}, "finish_reason": "stop"}
            self.send_response(server.status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice], "model": body["model"]}).encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.seen, server.status = [], 200
    server.keys = {"base_url": f"http://127.0.0.1:{server.server_port}/v1", "api_key_env": "LAB_KEY", "model": "small"}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
def test_chat_sends_the_tree_and_applies_the_answer(lab, endpoint, sandbox):
    arms = {"plain": {}, "careful": {"prompt_suffix": "Be careful."}, "spy": {"command": "env | tee env.txt"}}
    result = lab.experiment(arms, defaults={"agent": "chat", **endpoint.keys}, sandbox=sandbox).run(
        env={"LAB_KEY": KEY}
    )
    assert (scores(result, "plain"), scores(result, "careful")) == ([0, 0], [1, 1])
    assert {(path, key) for path, key, _ in endpoint.seen} == {("/v1/chat/completions", f"Bearer {KEY}")}
    question = endpoint.seen[-1][2]["messages"][-1]["content"]
    assert "README.md\n```\nA small project.\n```" in question
    assert "Write the answer to answer.txt." in question
    seen_by_spy = lab.evidence("first.1.spy", "1-main.stdout.txt")
    assert "FAIRTRIAL_API_KEY=placeholder" in seen_by_spy.replace("sk-", "")
    assert KEY not in seen_by_spy
    assert "[secret:" not in seen_by_spy


def test_an_endpoint_that_fails_is_a_fault_and_never_a_score(lab, endpoint):
    endpoint.status = 401
    lab.experiment(
        {"a": {}, "b": {"model": "big"}}, defaults={"agent": "chat", **endpoint.keys}, limits={"attempts": 1}
    )
    result = lab.run(env={"LAB_KEY": KEY}, code=3)
    assert endpoint.seen
    assert all(trial["status"] != "graded" and not trial["metrics"] for trial in trials_of(result, "a"))


def test_a_missing_key_is_named_before_anything_runs(lab, endpoint):
    lab.experiment({"a": {}, "b": {"model": "big"}}, defaults={"agent": "chat", **endpoint.keys})
    assert "LAB_KEY" in lab.cli("run", code=2).stderr
    assert lab.ledger() == []
