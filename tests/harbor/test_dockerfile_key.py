"""`dockerfile` in a task.toml of ours, or in task_defaults."""

from fairtrial.config.load import load_experiment
from fairtrial.publishing.design_checks import check_design
from fairtrial.publishing.verification import Verification
from fairtrial.publishing.verify import check_record
from fairtrial.trees.blobs import BlobStore
from support.harbor import FROM, harbor_task
from support.lab import write_files


def test_a_follow_up_carries_each_image_and_verify_sees_a_swapped_one(lab, tmp_path):
    write_files(tmp_path, {"shared/Dockerfile": f"{FROM}# shared\n", "own/Other": f"{FROM}# own\n"})
    lab.quick_task("a").quick_task("b", dockerfile="../../../own/Other").quick_task("c", dockerfile="env/Dockerfile")
    harbor_task(lab, "d")
    lab.write({"tasks/c/env/Dockerfile": f"{FROM}# inside\n"})
    lab.experiment(sandbox="bubblewrap", task_defaults={"dockerfile": "../shared/Dockerfile"}).cli("freeze")
    found = check_record(lab.record, tmp_path / "work", audit := Verification())
    assert not audit.problems
    registration, blobs = found.history.registration, BlobStore(tmp_path / "blobs", behind=found.files)
    tasks = registration.experiment.tasks

    lab.cli("init", new := tmp_path / "elsewhere/next", "--from", lab.root)
    copied = load_experiment(new, new / "record", blobs).tasks
    assert [task.environment.image for task in copied] == [task.environment.image for task in tasks]

    repo_as_image = tasks[0].environment.image.replace(context=tasks[0].repo)
    swapped = tuple(task.replace(environment=task.environment.replace(image=repo_as_image)) for task in tasks)
    check_design(
        registration.replace(experiment=registration.experiment.replace(tasks=swapped)), found.files, blobs, "", audit
    )
    assert [name for name in "abcd" if any(f"tasks.{name}.image" in said for said in audit.problems)] == list("abcd")
