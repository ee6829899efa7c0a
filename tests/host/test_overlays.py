"""An overlay and a plain copy must be the same to an agent, to a snapshot and to a suite."""

import random

import pytest

from fairtrial.core.secrets import Scrubber
from fairtrial.host.host import Host
from fairtrial.model.experiment import Task
from fairtrial.sandbox.kinds.bubblewrap import Bubblewrap
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import TreeCache, update_checkout
from fairtrial.trees.scan import Snapshotter

PATHS = ["a", "b", "a/a", "a/b", "b/a", "a/a/a", "a/a/b", "a/b/a", "a-b", "a/node_modules", "b/CACHEDIR.TAG"]
STEPS = [
    "rm -rf {p}",
    "rm -rf {p}; mkdir -p {p}",
    "mkdir -p {p}",
    "mkdir -p $(dirname {p}); echo {n} >> {p}",
    "rm -rf {p}; echo {n} > {p}",
    "test -f {p} && chmod +x {p}",
    "touch {p}",
    "test -e {q} || mv {p} {q}",
    "rm -rf {p}; ln -s nowhere {p}",
]
LIST = "find . -name .git -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort"


class Copying(Bubblewrap):
    has_overlays = False


@pytest.fixture
def pair(tmp_path, monkeypatch):
    monkeypatch.setattr("fairtrial.host.host.LARGE_TREE_FILES", 0)
    blobs = BlobStore(tmp_path / "blobs")
    tree_cache, sandboxes = TreeCache(tmp_path / "stock", blobs), [Bubblewrap(tmp_path, ()), Copying(tmp_path, ())]
    if not sandboxes[0].has_overlays:
        pytest.skip("this bubblewrap has no overlays")
    files = {
        path: tree.TreeEntry("file", blobs.put(f"{path}\n".encode())) for path in ("a/a/a", "a/a/b", "a/b/a", "a-b")
    }
    start = tree.store_tree(files | {"b/a": tree.EMPTY_FOLDER}, blobs)
    task = Task(name="t", folder="t", instruction=start, repo=start)
    return task, blobs, [Host(sandbox, tmp_path, lambda: False, tree_cache) for sandbox in sandboxes]


def script(chance):
    steps = chance.choices(STEPS, k=chance.randint(1, 7))
    return "\n".join(s.format(p=chance.choice(PATHS), q=chance.choice(PATHS), n=chance.random()) for s in steps)


def listing(session):
    return session.run(LIST, timeout=60, env={}).stdout.decode()


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 300), marks=pytest.mark.slow)])
def test_an_overlay_gives_the_snapshots_and_the_rebuilt_trees_of_a_copy(pair, seeds):
    task, blobs, both = pair
    for seed in seeds:
        chance = random.Random(seed)
        scripts, found = [script(chance), script(chance)], []
        for host in both:
            with host.open_session(task) as session:
                host.checkout_start(session, task, task.repo)
                under = session.lower_layers(session.tree)
                assert bool(under) == host.sandbox.has_overlays
                snapshots, taken = (
                    Snapshotter(session.tree, host.tree_cache.tree(task.repo), blobs, Scrubber(), under),
                    [],
                )
                for each in scripts:
                    session.run(each, timeout=60, env={})
                    taken.append(snapshots.take_snapshot())
                # As when an attempt resumes: back to what the first phase left.
                update_checkout(taken[1], taken[0], session.tree, blobs, under)
                if "CACHEDIR" not in "".join(scripts) and "node_modules" not in "".join(scripts):
                    assert snapshots.take_snapshot() == taken[0], scripts
                    assert session.run(LIST, timeout=60, env={}).stderr == b"", scripts
            with host.open_session(task) as session:
                host.checkout_tree(session, task, taken[1], blobs)
                found.append((taken, listing(session)))
        with pytest.MonkeyPatch.context() as patch, both[1].open_session(task) as session:
            patch.setattr("fairtrial.host.host.LARGE_TREE_FILES", 1000)
            both[1].checkout_tree(session, task, taken[1], blobs)
            assert found[0] == found[1] == (taken, listing(session)), scripts
