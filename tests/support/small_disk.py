"""Scenes that play on a really full disk. Run as a program, in a mount namespace where `small` is a small tmpfs."""

import os
import shutil
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from fairtrial.record.folder import RESERVED_BYTES as RESERVE
from support.caller import fault_kinds
from support.forger import problems
from support.model_server import ModelServer, Say
from support.story import STEPS, Story, undisturbed

PAGE, MB = 4096, 1 << 20
SIZE = 64 * MB


class Disk:
    def __init__(self, folder):
        self.folder, self._ballast = folder, folder / "ballast"

    def fill(self, leave=0):
        with self._ballast.open("ab") as file:
            while (extra := shutil.disk_usage(self.folder).free - leave) > 0:
                with suppress(OSError):  # the driver took a page meanwhile
                    os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, extra)

    def free(self):
        self._ballast.unlink()


def story_on(which, disk, roomy, server, **keys):
    temporary = (roomy if which == "record" else disk.folder) / "t"
    temporary.mkdir(exist_ok=True)
    return Story((roomy if which == "temporary" else disk.folder) / "experiment", temporary, server, **keys)


def assert_stopped(life, which):
    assert life.code == 3, life.said
    assert f"the disk that holds the {'' if which == 'both' else which}" in life.said, life.said
    assert "Traceback" not in life.said, life.said


def levels(which, step):
    """Bytes left free, from none up. Each try resumes the one before."""
    if which == "temporary":
        return [0, PAGE, MB - PAGE, *range(MB, MB + 40 * PAGE, 10 * PAGE), *range(3 * MB // 2, SIZE, MB // 2)]
    if which == "both":
        return [0, MB, 2 * MB, 3 * MB, *range(RESERVE, SIZE, MB // 2)]
    if step == ("run",):
        return [0, PAGE, RESERVE - PAGE, *range(RESERVE, SIZE, 2 * PAGE)]
    return [*range(0, 10 * PAGE, PAGE), *range(10 * PAGE, SIZE, 3 * PAGE)]


def every_level(disk, roomy, which):
    stops = Counter()
    with ModelServer(lambda _: Say("Yes.")) as server:
        _, expected = undisturbed(Story(roomy / "calm", roomy, server))
        story = story_on(which, disk, roomy, server, room=0 if which == "record" else 2 * MB)
        for step in STEPS:
            story.prepare(step)
            for leave in levels(which, step):
                disk.fill(leave)
                life = story.live(step)
                disk.free()
                story.check()
                if life.code == 0:
                    break
                assert_stopped(life, which)
                stops[step[0]] += 1
            assert life.code == 0
            assert not story.leftovers()
        assert story.result() == expected
        assert len(story.lab.ledger("usage")) == len(server.requests)
        assert which != "record" or len(server.requests) == len(story.finished)
        assert not problems(story.lab.root)
        assert len(stops) == 4
        print(which, dict(stops), f"{len(server.requests) - len(story.finished)} requests repeated")


def record_fills_as_a_paid_trial_ends(disk, roomy):
    def script(_):
        if len(server.requests) == 2:
            disk.fill()
        return Say("Yes.")

    with ModelServer(script) as server:
        story = story_on("record", disk, roomy, server, jobs=1, repeats=1)
        assert_stopped(story.live(("run",)), "record")
        assert [end["outcome"].get("fault") for end in story.lab.ledger("end") if "check." not in end["trial"]] == [
            None
        ]
        disk.free()
        assert story.live(("run",)).code == 0
        story.check()
        assert len(server.requests) == len(story.lab.ledger("usage")) == len(story.finished) == 8


def evidence_outgrows_the_reserve(disk, roomy):
    with ModelServer(lambda _: Say("Yes.")) as server:
        story = story_on("record", disk, roomy, server, jobs=1, repeats=1)
        story.lab.change(phases={"build": {"command": f"pay build; head -c {RESERVE + 4 * MB} /dev/zero > large"}})
        disk.fill(RESERVE + MB)
        assert_stopped(story.live(("run",)), "record")
        assert fault_kinds(story.lab) == {"disk-full": 1}
        disk.free()
        assert story.live(("run",)).code == 0
        assert len(server.requests) == len(story.lab.ledger("usage")) == 9  # only that build was bought again
        assert not problems(story.lab.root)


def temporary_is_full_for_a_moment(disk, roomy):
    def script(_):
        if len(server.requests) == 2:
            disk.fill()
            time.sleep(1.5)
            disk.free()
        return Say("Yes.")

    with ModelServer(script) as server:
        story = story_on("temporary", disk, roomy, server, jobs=1, repeats=1)
        assert_stopped(story.live(("run",)), "temporary")
        (end,) = story.lab.ledger("end")
        assert (end["outcome"]["fault"]["kind"], len(end["outcome"]["phases"])) == ("disk-full", 1)


def suite_finds_no_room(disk, roomy):
    """Its folder is gone, and the disk has room again, by the time that its score is read."""
    with ModelServer(lambda _: Say("Yes.")) as server:
        story = story_on("temporary", disk, roomy, server, repeats=1, room=4 * MB)
        disk.fill(3 * MB)
        assert_stopped(story.live(("freeze",)), "temporary")
        assert not story.lab.ledger()


if __name__ == "__main__":
    small, roomy, scene, *arguments = sys.argv[1:]
    globals()[scene](Disk(Path(small)), Path(roomy), *arguments)
