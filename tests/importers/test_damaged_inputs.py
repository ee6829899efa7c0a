"""Tables, Harbor jobs and Inspect logs."""

import csv
import io
import json
import re
import shutil
import sys
from xml.sax.saxutils import escape

import pytest

import fairtrial
from fairtrial.report.forms import Presentation
from fairtrial.workflows.report import render_result
from support.fuzzing import NUMBERS, TEXTS, check_message, damage, dump, fuzz, sometimes_damage, spoil
from support.workbooks import HEADER, ROWS, shared_strings, workbook, zipped

TASKS = ["t1", "café", "a,b", "a;b", 'say "x"', "a|b", "#7", "007", "7", "1.10", "1.1", "x y", "it's", "<b>", "[x]"]


def check(paths, **options):
    try:
        result = fairtrial.analyze(paths, **{"control": "a", **options})
    except fairtrial.FairtrialError as error:
        return check_message(error)
    json.loads(render_result(result, "json").encode(), parse_constant=pytest.fail)
    for form, is_full in (("text", False), ("text", True), ("csv", True)):
        assert "\x1b" not in render_result(result, form, how=Presentation(full=is_full)).encode().decode()
    assert all(value is None or 0 <= value < 1e100 for trial in result.trials for value in trial.metrics.values())
    return result


def save(rng, rows):
    order = rng.sample(range(3), 3)
    header, *rows = [[row[at] for at in order] for row in [HEADER, *rows]]
    end, encoding = rng.choice(["\n", "\r\n", "\r"]), rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
    match rng.choice(["xlsx", "lines", "array", ",", ";", "\t", "|"]):
        case "xlsx":
            return workbook(
                [[escape(c) if isinstance(c, str) else "" if c is None else c for c in r] for r in [header, *rows]]
            )
        case "lines":
            text = end.join(json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) for row in rows)
        case "array":
            text = json.dumps([dict(zip(header, row, strict=True)) for row in rows], indent=rng.choice([None, 2]))
        case mark:
            if mark in ";\t" and rng.random() < 0.5:
                rows = [[str(c).replace(".", ",") if isinstance(c, float) else c for c in row] for row in rows]
            quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
            csv.writer(out := io.StringIO(), delimiter=mark, quoting=quoting, lineterminator=end).writerows(
                [header, *rows]
            )
            text = out.getvalue()
    return (text + end * rng.randrange(3)).encode(encoding)


@fuzz(40, 1_500)
def test_any_table_gives_its_own_numbers_however_it_was_saved(rng, tmp_path):
    def score():
        return rng.choice([0, 1, 1e-05, rng.random(), round(rng.random(), 3)])

    rows = [(arm, task, score()) for task in rng.sample(TASKS, 3) for arm in "aabb"]
    rows += [("b", rows[0][1], None)] * rng.randrange(2)
    rng.shuffle(rows)
    (path := tmp_path / "scores").write_bytes(save(rng, rows))
    trials = fairtrial.analyze(path, metric="score", control="a").trials
    assert [(t.arm, t.task, t.metrics.get("score")) for t in trials] == sorted(rows, key=lambda row: row[:2])


@fuzz(100, 5_000)
def test_spoilt_rows_give_a_sound_result_or_a_message(rng, tmp_path):
    more = {"repeat": 1, "cost_usd": 0.5, "output_tokens": 20, "x_passed": 1, "x_total": 2, "meta": {"a": 1}}
    rows = spoil(rng, [dict(zip(HEADER, row, strict=True)) | more for row in ROWS])
    cells = [[*HEADER, *more], *(list(row.values()) for row in rows if isinstance(row, dict))]
    forms = [dump(rows), b"\n".join(map(dump, rows)), b"\n".join(b"\t".join(map(dump, row)) for row in cells)]
    (path := tmp_path / "scores").write_bytes(sometimes_damage(rng, rng.choice(forms)))
    check(path, metric=rng.choice(["score", "x", "cost_usd"]))


def test_an_arm_is_not_named_by_a_page_of_text(tmp_path):
    (path := tmp_path / "scores").write_text(f"arm,score\na,1\n{'b' * 1001},1\n")
    with pytest.raises(fairtrial.FairtrialError, match=r"row 3: the arm .{62} is over the limit"):
        fairtrial.analyze(path, metric="score", control="a")


@fuzz(15, 500)
def test_a_spoilt_workbook_gives_a_sound_result_or_a_message(rng, tmp_path):
    parts = shared_strings(text=b" ")
    name = rng.choice([*parts, *["xl/worksheets/s1.xml"] * 5])
    spot = rng.choice(list(re.finditer(rb'(?<==")[^"]*|(?<=>)[^<]+|<[^>]*>', parts[name])))
    odd = str(rng.choice([*NUMBERS, *TEXTS, "A0", "ZZZZZZZ1", "A4294967295", "s", "e", "d", "b", "&#0;", "&x;"]))
    spoilt = parts[name][: spot.start()] + odd.encode(errors="replace") + parts[name][spot.end() :]
    parts[name] = rng.choice([spoilt, spoilt, damage(rng, parts[name])])
    (path := tmp_path / "scores.xlsx").write_bytes(zipped(parts))
    check(path, metric="score")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's memory")
@pytest.mark.parametrize("data", ["shared", "stray"])
def test_a_small_workbook_cannot_take_all_memory(tmp_path, monkeypatch, data):
    monkeypatch.setattr("fairtrial.importers.sheet.MAX_MEMORY_BYTES", 128 << 20)
    stray = workbook([HEADER, *ROWS], extra='<row><c r = "ZZ100000"><v>1</v></c></row>')
    (path := tmp_path / "x").write_bytes(stray if data == "stray" else zipped(shared_strings(b"x" * 10**5, 3000)))
    with pytest.raises(fairtrial.FairtrialError, match="over the limit of 128 MB of memory"):
        fairtrial.analyze(path, metric="score", control="a")


def test_json_is_sized_up_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr("fairtrial.importers.files.MAX_JSON_VALUES", 10)
    (path := tmp_path / "x.json").write_text(json.dumps([{}] * 6))
    with pytest.raises(fairtrial.FairtrialError, match="over the limit of 10 JSON values"):
        fairtrial.analyze(path, metric="score", control="a")


HARBOR = {
    "id": "1",
    "task_name": "hello",
    "task_checksum": "1",
    "config": {"agent": {"name": "agent", "model_name": "m", "kwargs": {"a": 1}}},
    "agent_info": {"name": "agent", "model_info": {"name": "m"}},
    "agent_result": {"cost_usd": 0.5, "n_output_tokens": 20},
    "agent_execution": {"started_at": "2026-01-01T00:00:00Z", "finished_at": "2026-01-01T00:01:00Z"},
    "verifier_result": {"rewards": {"reward": 0.5}},
    "exception_info": {"exception_type": "AgentTimeoutError", "policy": {"has_valid_reward": True}},
}
INSPECT = {
    "id": 1,
    "target": "right",
    "scores": {"reward": {"value": "C"}, "parts": {"value": {"a": 1}}},
    "model_usage": {"m": {"output_tokens": 20, "total_cost": 0.5}, "n": {"output_tokens": 20, "total_cost": 0.5}},
    "total_time": 60.0,
    "limit": "time",
    "error": None,
}


def write_job(folder, files, change=lambda data: data):
    shutil.rmtree(folder, ignore_errors=True)
    for name, value in zip([".", "t0", "t1", "t2"], files, strict=False):
        (folder / name).mkdir(exist_ok=True)
        (folder / name / "result.json").write_bytes(change(dump(value)))
    return folder


def write_log(path, files, change=lambda data: data):
    path.write_bytes(change(zipped(dict(zip(["header.json", "summaries.json"], map(dump, files), strict=False)))))
    return path


def test_a_negative_part_does_not_lower_a_cost(tmp_path):
    usage = {"m": {"total_cost": 3}, "n": {"total_cost": -2}}
    logs = [
        write_log(tmp_path / f"{arm}.eval", [{"status": "success"}, [INSPECT | {"epoch": 1} | more]])
        for arm, more in {"a": {}, "b": {"model_usage": usage}}.items()
    ]
    with pytest.raises(fairtrial.FairtrialError, match="cost_usd is -2"):
        fairtrial.analyze(logs, metric="cost_usd", control="a")


@fuzz(80, 4_000)
def test_a_spoilt_job_or_log_gives_a_sound_result_or_a_message(rng, tmp_path):
    write, suffix, files = rng.choice(
        [
            (write_job, "", [{"n_total_trials": 2}, HARBOR, json.loads(dump(HARBOR | {"id": "2"}))]),
            (write_log, ".eval", [{"status": "success"}, [json.loads(dump(INSPECT | {"epoch": n})) for n in (1, 2)]]),
        ]
    )
    spoilt = write(tmp_path / f"b{suffix}", spoil(rng, files), lambda d: damage(rng, d) if rng.random() < 0.05 else d)
    check(
        [write(tmp_path / f"a{suffix}", files), spoilt], metric=rng.choice(["reward", "reward", "cost_usd", "absent"])
    )
