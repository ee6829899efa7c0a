"""One experiment from freeze to regrade, to be disturbed. The model is scripted, and is the outside witness."""

import json

from fairtrial.record.status_file import STATUS_FILE
from fairtrial.workflows.project import ExperimentPaths
from fairtrial.workflows.report import render_report
from fairtrial.workflows.status import read_status
from support.caller import with_caller
from support.forger import problems
from support.killer import Moment, live
from support.lab import Lab

# It tells the model, and prints, which phase of which trial it is, with a mark that no other process has.
PAY = """#!/bin/bash
said="$TASK $FAIRTRIAL_SEED $ARM $1 $(cat /proc/sys/kernel/random/uuid)"
body='{"model": "lab-model", "messages": [{"role": "user", "content": "'$said'"}]}'
exec 3<>"/dev/tcp/127.0.0.1/${FAIRTRIAL_BASE_URL##*:}"
printf 'POST /v1/messages HTTP/1.1\\r\\nHost: model\\r\\nConnection: close\\r\\n' >&3
printf 'x-api-key: %s\\r\\n' "$FAIRTRIAL_API_KEY" >&3
printf 'Content-Type: application/json\\r\\nContent-Length: %s\\r\\n\\r\\n%s' "${#body}" "$body" >&3
grep -q end_turn <&3 || exit 75
echo "$said" | tee "$1.md"
test "$1" = plan || { test -f plan.md && echo "$ANSWER" > answer.txt; }
"""
LENIENT = 'grep -qix right answer.txt && n=1 || n=0; echo "{\\"primary\\": $n}" > "$FAIRTRIAL_RESULTS/metrics.json"'
STRICT = LENIENT.replace("-qix", "-qx")
AMEND, REGRADE = ("amend", "--reason", "a new edition"), ("regrade", "--reason", "case does not matter")
STEPS = (("freeze",), ("run",), AMEND, ("run",), REGRADE)


class Story:
    def __init__(self, root, temporary, server, *, jobs=2, repeats=2, room=0):
        """With `room`, each build and each suite needs that many bytes and fails silently without."""
        self.lab, self.server, self.jobs, self.temporary = Lab(root), server, jobs, temporary
        self._needs = f"head -c {room} /dev/zero > /tmp/needed 2>&- && " * bool(room)
        self.lab.write({"tools/pay": PAY})
        for name in ("first", "second"):
            self._task(name, name, STRICT)
        answers = {"plain": "wrong", "loud": "RIGHT"}
        arms = {name: {"phases": ["plan", "build"], "env": {"ARM": name, "ANSWER": answers[name]}} for name in answers}
        phases = {"plan": {"command": "pay plan"}, "build": {"command": f"{self._needs}pay build"}}
        keys = {"phases": phases, "limits": {"jobs": jobs}, "design": {"repeats": repeats}}
        self.env = with_caller(self.lab, server, arms, **keys) | {"TMPDIR": str(self.temporary)}
        self.heard = []  # for each process, what the model heard
        self.finished = {}  # phase -> the mark of the process that finished it
        self.ledger = b""
        server.requests.clear()

    def prepare(self, step):
        if step == AMEND:
            self._task("second", "second-edition", STRICT)
        elif step == REGRADE:
            self._task("first", "first", LENIENT)

    def _task(self, name, edition, suite):
        self.lab.quick_task(name, env={"TASK": edition}, suite={"command": self._needs + suite})

    def live(self, step, moment=None):
        return live(self.lab, step, self.env, moment or Moment())

    def is_done(self, step):
        return (
            not read_status(ExperimentPaths.from_folder(self.lab.root))["pending"]
            if step == ("run",)
            else self.lab.ledger(step[0])
        )

    def check(self):
        """What must hold after every process, killed or not."""
        requests = self.server.requests[sum(map(len, self.heard)) :]
        self.heard.append([tuple(seen.body["messages"][0]["content"].split()) for seen in requests])
        assert not [words for words in self.heard[-1] if words[:4] in self.finished], "a finished phase ran again"
        for entry in self.lab.ledger():
            for number, phase in enumerate(entry.get("outcome", {}).get("phases", ()), 1):
                name = f"{number}-{phase['name']}.stdout.txt"
                if name in entry["outcome"].get("files", ()):
                    *which, mark = self.lab.evidence(entry["trial"], name, entry["attempt"]).split()
                    assert self.finished.setdefault(tuple(which), mark) == mark
        if self.lab.ledger():
            now = (self.lab.record / "ledger.jsonl").read_bytes()
            assert now.startswith(self.ledger), "a line was lost"
            self.ledger = now[: now.rindex(b"\n") + 1]
            assert not problems(self.lab.record)

    def check_witness(self):
        """By the model's account alone, a kill costs no more than the phases that were under way."""
        for number, heard in enumerate(self.heard):
            later = {words[:4] for each in self.heard[number + 1 :] for words in each}
            phases = [words[:4] for words in heard]
            assert len(set(phases)) == len(phases)
            again = [phase for phase in phases if phase in later]
            assert len(again) <= self.jobs
            assert self.jobs > 1 or again in ([], phases[-1:])
            assert not [phase for phase in phases if phase[3] == "build" and (*phase[:3], "plan") in later]
        assert self.finished == {words[:4]: words[4] for heard in self.heard for words in heard}

    def leftovers(self):
        """The signs of where a kill landed."""
        head = self.lab.record / "ledger.head"
        signs = {
            "a draft file": any(path.name != STATUS_FILE for path in self.lab.record.rglob(".draft-*")),
            "an open attempt": len(self.lab.ledger("start")) > len(self.lab.ledger("end")),
            "ledger.head behind": len(self.lab.ledger()) > (int(head.read_text().split()[0]) if head.exists() else 0),
            "unlogged regrade output": any(self.lab.record.rglob("regrade*")) and not self.lab.ledger("regrade"),
            "scratch": any(self.temporary.glob("*/*")),
        }
        return [sign for sign, found in signs.items() if found]

    def result(self):
        result = json.loads(render_report(ExperimentPaths.from_folder(self.lab.root), "json"))
        kept = ("primary", "output_tokens", "cost_usd")
        return (
            [(trial["id"], trial["status"], [trial["metrics"][name] for name in kept]) for trial in result["trials"]],
            [(each["verdict"], each["estimate"], each["interval"]) for each in result["comparisons"]],
            [(each["reason"], each["set_aside"], each["regraded"]) for each in result["amendments"]],
        )


def undisturbed(story):
    lives = []
    for step in STEPS:
        story.prepare(step)
        lives.append(story.live(step))
        assert lives[-1].code == 0, lives[-1].said
    return lives, story.result()
