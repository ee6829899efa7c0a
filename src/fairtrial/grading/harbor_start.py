"""Makes a Harbor task's starting tree from its image, and its reference from solve.sh."""

from fairtrial.core import limits
from fairtrial.core.errors import CheckFailed
from fairtrial.core.scrub import Scrubber
from fairtrial.core.text import decode, last_words
from fairtrial.design.harbor import check_workdir, with_start
from fairtrial.design.harbor_dockerfile import read_dockerfile
from fairtrial.design.model import Task
from fairtrial.environments.bench import Host
from fairtrial.grading.harbor import lay_scripts
from fairtrial.sandbox.base import Ending
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.scan import EVERYTHING, read_folder
from fairtrial.trees.snapshot import Snapshots

_COPY = '[ ! -e "$1" ] || { cp -RP --preserve=mode "$1/." . 2>/dev/null || cp -RP "$1/." .; } && chmod -R u+rwX .'


def make_start(task: Task, blobs: Blobs, bench: Host) -> Task:
    image = task.environment.image
    assert task.harbor and image
    if not bench.sandbox.has_images:
        assert image.context and task.harbor.workdir
        context, workdir = trees.load(image.context, blobs), task.harbor.workdir
        dockerfile = read_dockerfile(decode(blobs.read(context["Dockerfile"].blob), "Dockerfile"), context)
        return with_start(task, trees.store(dockerfile.tree_at(workdir), blobs), workdir)
    with bench.room(task) as room:  # while the task is pending, its tree lies elsewhere and covers nothing
        workdir = task.harbor.workdir or check_workdir(room.sandbox.image_workdir)
        ending = room.run(["/bin/sh", "-c", _COPY, "sh", workdir], timeout=limits.SETUP_SECONDS, env={})
        if ending.exit_code != 0:
            raise CheckFailed(f"{workdir} cannot be copied from its image.{quoted(ending)}")
        # The tree covers the image's folder, so its node_modules or .venv would otherwise be lost.
        return with_start(task, trees.store(read_folder(room.tree, blobs, keep=EVERYTHING), blobs), workdir)


def make_reference(task: Task, blobs: Blobs, bench: Host) -> Task:
    """solve.sh works where an agent would, and its work is captured in the same way."""
    (reference,), start = task.references, trees.load(task.repo, blobs)
    solution = reference.solution
    assert solution
    with bench.room(task) as room:
        bench.lay_start(room, task, task.repo)
        snapshots = Snapshots(room.tree, start, blobs, Scrubber(), room.under(room.tree))
        lay_scripts(room, solution.folder, "solution", blobs)
        if solution.network:
            room.trust(bench.environ)
        env = task.env | solution.env
        ending = room.run("/solution/solve.sh", timeout=solution.timeout, env=env, network=solution.network)
        changes = trees.difference(start, snapshots.take())
    # Harbor grades whatever a failing script leaves, and so do we.
    if ending.timed_out or (ending.exit_code != 0 and not changes):
        how = "timed out" if ending.timed_out else f"exited {ending.exit_code} and changed nothing"
        raise CheckFailed(f"solution/solve.sh {how}.{quoted(ending)}")
    return task.but(references=(reference.but(changes=trees.store(changes, blobs), pending=False),))


def quoted(ending: Ending) -> str:
    return "".join(f"\n    | {line}" for line in last_words(ending.stdout, ending.stderr).splitlines())
