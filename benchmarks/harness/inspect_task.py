"""The same trials in Inspect AI, with no isolation. Its own Python runs this: SAMPLES AT_A_TIME FOLDER."""

import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import solver
from inspect_ai.util import sandbox
from workload import CHECK, SOLVE, files


@solver
def solve():
    async def run(state, generate):
        await sandbox().exec(["bash", "-c", SOLVE.format(*files(1))], env={"FAIRTRIAL_SEED": str(state.sample_id)})
        return state

    return run


@scorer(metrics=[mean()])
def check():
    async def run(state, target):
        return Score(value=int((await sandbox().exec(["bash", "-c", CHECK])).success))

    return run


samples, at_a_time, folder = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
dataset = [Sample("Add the answer.", files=files(20)) for _ in range(samples)]
task = Task(dataset, solver=solve(), scorer=check(), sandbox="local")
(log,) = eval(task, model="mockllm/model", max_samples=at_a_time, log_dir=folder, display="none")
sys.exit(log.results.completed_samples != samples or log.results.scores[0].metrics["mean"].value != 1)
