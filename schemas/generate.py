"""Writes the JSON Schemas in this folder from the models and descriptions.toml.

Usage: .venv/bin/python schemas/generate.py
"""

import json
import tomllib
from pathlib import Path

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from fairtrial.analysis.gate import Gate
from fairtrial.analysis.result import Result
from fairtrial.config.methods import MethodFile
from fairtrial.config.schema import ExperimentFile, RubricFile, TaskFile
from fairtrial.core.text import format_duration

HERE = Path(__file__).parent
FILES = {"experiment": ExperimentFile, "task": TaskFile, "rubric": RubricFile, "method": MethodFile}
DESCRIPTIONS = tomllib.loads((HERE / "descriptions.toml").read_text())

_NUMBER = r"[0-9]+(\.[0-9]+)?"
_DURATION = {"type": "string", "pattern": rf"^\s*({_NUMBER}\s*([mM]?[sS]|[mMhHdD])\s*)+$"}
_SIZE = {"type": "string", "pattern": rf"^\s*{_NUMBER}\s*[kKmMgGtT]([iI]?[bB])?\s*$"}
# pydantic cannot see into a validator. These say, by its name, what each one lets a user write.
_PATTERNS = {
    "_check_variable_name": r"^[A-Za-z_][A-Za-z0-9_]*$",
    "_check_host_name": r"^(\*\.)?[A-Za-z0-9.-]+(:[0-9]+)?$",
    "_check_program_name": r"^[^\s/.+-][^\s/]*$",
    "_check_image_name": r"^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$",
}
_FORMS = {
    "parse_duration": lambda inner: {"anyOf": [_DURATION, {"const": 0}]},
    "parse_size": lambda inner: _SIZE,
    "_to_variable_value": lambda inner: {"type": ["string", "integer"]},
    "_one_or_many": lambda inner: {"anyOf": [*inner["items"].get("anyOf", [inner["items"]]), inner]},
    "_flatten_phase_tables": lambda inner: (
        inner | {"additionalProperties": {"anyOf": [inner["additionalProperties"], inner]}}
    ),
}
# A later release may add to these sets of words, so the schema gives them as examples.
_OPEN = {("RuleResult", "rule"), ("Comparison", "stopped_early"), ("Rule", "stopping"), ("Rule", "scope")}


def _described(found, model, fields):
    """`found` with the words of descriptions.toml, in place of docstrings that were written for other readers."""
    for name in fields:
        tables = (DESCRIPTIONS.get(base.__name__, {}) for base in model.__mro__)
        text = next((table[name] for table in tables if name in table), None)
        if text is None:
            raise LookupError(f"Describe {name} under [{model.__name__}] in schemas/descriptions.toml.")
        key = found["properties"][name]
        # Before draft 2019, whatever stands beside a $ref is ignored.
        found["properties"][name] = {"description": text} | ({"allOf": [key]} if "$ref" in key else key)
    return found


class _Plain(GenerateJsonSchema):
    def field_title_should_be_set(self, schema):
        return False

    def sort(self, value, parent_key=None):
        return value


class _Written(_Plain):
    """For a TOML file, as its user writes it."""

    def generate_inner(self, schema):
        if schema["type"] not in ("function-before", "function-after"):
            return super().generate_inner(schema)
        name, inner = getattr(schema["function"]["function"], "__name__", ""), self.generate_inner(schema["schema"])
        if schema["type"] == "function-before":
            return dict(_FORMS[name](inner))
        if "gt" in getattr(schema["function"]["function"], "keywords", ()):  # a bound on what a validator gave
            return inner["anyOf"][0] if "anyOf" in inner else inner
        return inner | ({"pattern": _PATTERNS[name]} if name in _PATTERNS else {})

    def nullable_schema(self, schema):
        return self.generate_inner(schema["schema"])  # TOML has no null

    def default_schema(self, schema):
        found, default = self.generate_inner(schema["schema"]), schema.get("default")
        if _DURATION in (found, *found.get("anyOf", ())) and default is not None:
            default = format_duration(default)
        elif found == _SIZE and default is not None:
            default = f"{default >> 20}MB"
        return found | {"default": default} if isinstance(default, str | int | float | list) else found

    def dict_schema(self, schema):
        names = self.generate_inner(schema["keys_schema"])
        found = {"type": "object", "additionalProperties": self.generate_inner(schema["values_schema"])}
        return found | ({"propertyNames": {"pattern": names["pattern"]}} if "pattern" in names else {})

    def model_schema(self, schema):
        model = schema["cls"]
        found = self.generate_inner(schema["schema"]) | {"additionalProperties": False}
        return _described(found, model, model.model_fields)


class _Printed(_Plain):
    """For the result. Every field is always printed, and fields that it does not know are allowed."""

    def default_schema(self, schema):
        return self.generate_inner(schema["schema"])

    def dataclass_schema(self, schema):
        model, found = schema["cls"], self.generate_inner(schema["schema"])
        keys = found["properties"]
        for name in (name for name in keys if (model.__name__, name) in _OPEN):
            for form in keys[name].get("anyOf", [keys[name]]):
                if "enum" in form:
                    form["examples"] = form.pop("enum")
        return _described({"type": "object", "properties": keys, "required": list(keys)}, model, keys)


def _toml_schema(name, model):
    # Editors' TOML plug-ins know draft 7 best.
    found = model.model_json_schema(ref_template="#/definitions/{model}", schema_generator=_Written)
    found["definitions"] = found.pop("$defs")
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"fairtrial's {name}.toml"} | found


def _result_schema():
    found, gate = (TypeAdapter(model).json_schema(schema_generator=_Printed) for model in (Result, Gate))
    found["properties"]["schema"]["const"] = Result.schema
    found["properties"]["gate"] = {"description": DESCRIPTIONS["Result"]["gate"]} | gate
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "fairtrial's result"} | found


def schemas():
    """The text of each file, by its name."""
    found = {name: _toml_schema(name, model) for name, model in FILES.items()} | {"result": _result_schema()}
    return {f"{name}.schema.json": json.dumps(schema, indent=1) + "\n" for name, schema in found.items()}


if __name__ == "__main__":
    for name, text in schemas().items():
        (HERE / name).write_text(text)
