"""Checks a document against one of the committed schemas."""

import json
from functools import cache
from pathlib import Path

from jsonschema.validators import validator_for

SCHEMAS = Path(__file__).parents[2] / "schemas"


@cache
def _validator(name):
    schema = json.loads((SCHEMAS / f"{name}.schema.json").read_text())
    validator_for(schema).check_schema(schema)
    return validator_for(schema)(schema)


def problems(name, document):
    return [f"{error.json_path}: {error.message[:200]}" for error in _validator(name).iter_errors(document)]
