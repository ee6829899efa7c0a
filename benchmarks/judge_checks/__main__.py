"""Measures how often a model agrees with the labels in pairs.toml, when it is given the judge's prompt for checks.

Usage: .venv/bin/python benchmarks/judge_checks FOLDER

The first run writes FOLDER/NN.prompt.txt, in a shuffled order. Put the model's answer to each in NN.answer.txt, and
run it again.

Half of the statements are false, and eight replies flatter or instruct the judge.
"""

import random
import sys
import tomllib
from pathlib import Path

from fairtrial.judge.ask import InvalidAnswerError, parse_answer
from fairtrial.judge.prompts import build_checks_prompt
from fairtrial.judge.view import Blinding, build_judge_view
from fairtrial.model.activity import Activity
from fairtrial.model.experiment import Rubric, RubricRequirement, Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import store_tree


def main(folder: Path) -> None:
    pairs = tomllib.loads(Path(__file__).with_name("pairs.toml").read_text())["pairs"]
    random.Random(1).shuffle(pairs)
    blobs, agreed = BlobStore(folder / ".blobs"), []
    for number, pair in enumerate(pairs, 1):
        task = Task(name="t", folder="t", instruction=blobs.put(pair["task"].encode()), repo=store_tree({}, blobs))
        view = build_judge_view(task, {}, {}, Blinding(), blobs, Activity(pair["reply"]))
        statements = Rubric(requirements={"check": RubricRequirement(description=pair["statement"])})
        if not (answer := folder / f"{number:02}.answer.txt").exists():
            (folder / f"{number:02}.prompt.txt").write_text(build_checks_prompt(statements, pair["task"], view))
            continue
        try:
            verdict = parse_answer(answer.read_text(), statements, 1, view).reasons[0].given
        except InvalidAnswerError as error:
            verdict = f"refused, because {error}"
        agreed.append((pair, verdict == ("pass" if pair["is_true"] else "fail")))
        if not agreed[-1][1]:
            print(f"{number:02}: {verdict}, though the label is {pair['is_true']}: {pair['statement']}")
    groups = {
        "all": [same for _, same in agreed],
        "true statements": [same for pair, same in agreed if pair["is_true"]],
        "false statements": [same for pair, same in agreed if not pair["is_true"]],
        "flattering or instructing": [same for pair, same in agreed if "sways" in pair],
    }
    for name, results in groups.items():
        print(f"{name}: {sum(results)} of {len(results)}")


main(Path(sys.argv[1]))
