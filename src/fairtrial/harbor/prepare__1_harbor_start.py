"""Makes a Harbor task's starting tree from its image, and its reference from solve.sh."""

from fairtrial.core import limits
from fairtrial.core.errors import CheckFailed
from fairtrial.core.secrets import Scrubber
from fairtrial.core.text import decode_text_file, output_tail
from fairtrial.harbor.dockerfile import parse_dockerfile
from fairtrial.harbor.load__1_harbor import check_workdir, with_starting_tree
from fairtrial.harbor.verifier import mount_scripts
from fairtrial.host.host import Host
from fairtrial.model.experiment import Task
from fairtrial.sandbox.base import ProcessResult
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.scan__1_scan import KEEP_EVERYTHING, read_folder
from fairtrial.trees.snapshot import Snapshotter

_COPY_WORKDIR_SCRIPT = (
    '[ ! -e "$1" ] || { cp -RP --preserve=mode "$1/." . 2>/dev/null || cp -RP "$1/." .; } && chmod -R u+rwX .'
)


def _make_starting_tree(task: Task, blobs: BlobStore, host: Host) -> Task:
    image = task.environment.image
    assert task.harbor and image
    if not host.sandbox.has_images:
        assert image.context and task.harbor.workdir
        context, workdir = trees.load_tree(image.context, blobs), task.harbor.workdir
        dockerfile = parse_dockerfile(decode_text_file(blobs.read(context["Dockerfile"].blob), "Dockerfile"), context)
        return with_starting_tree(task, trees.store_tree(dockerfile.files_under(workdir), blobs), workdir)
    with host.open_session(task) as session:  # while the task is pending, its tree lies elsewhere and covers nothing
        workdir = task.harbor.workdir or check_workdir(session.sandbox.image_workdir)
        ending = session.run(
            ["/bin/sh", "-c", _COPY_WORKDIR_SCRIPT, "sh", workdir], timeout=limits.SETUP_SECONDS, env={}
        )
        if ending.exit_code != 0:
            raise CheckFailed(f"{workdir} cannot be copied from its image.{quote_output(ending)}")
        # The tree covers the image's folder, so its node_modules or .venv would otherwise be lost.
        return with_starting_tree(
            task, trees.store_tree(read_folder(session.tree, blobs, keep=KEEP_EVERYTHING), blobs), workdir
        )


def _make_reference_solution(task: Task, blobs: BlobStore, host: Host) -> Task:
    """solve.sh works where an agent would, and its work is captured in the same way."""
    (reference,), start = task.references, trees.load_tree(task.repo, blobs)
    solution = reference.solution
    assert solution
    with host.open_session(task) as session:
        host.checkout_start(session, task, task.repo)
        snapshots = Snapshotter(session.tree, start, blobs, Scrubber(), session.lower_layers(session.tree))
        mount_scripts(session, solution.folder, "solution", blobs)
        if solution.network:
            session.mount_certificates(host.environ)
        env = task.env | solution.env
        ending = session.run("/solution/solve.sh", timeout=solution.timeout, env=env, network=solution.network)
        changes = trees.diff_trees(start, snapshots.take_snapshot())
    # Harbor grades whatever a failing script leaves, and so do we.
    if ending.timed_out or (ending.exit_code != 0 and not changes):
        how = "timed out" if ending.timed_out else f"exited {ending.exit_code} and changed nothing"
        raise CheckFailed(f"solution/solve.sh {how}.{quote_output(ending)}")
    return task.replace(references=(reference.replace(changes=trees.store_tree(changes, blobs), pending=False),))


def quote_output(ending: ProcessResult) -> str:
    return "".join(f"\n    | {line}" for line in output_tail(ending.stdout, ending.stderr).splitlines())
