"""Lists all that a program may rely on, one line for each thing."""

import dataclasses
import enum
import inspect
import json
import re
import types
import typing
from pathlib import Path

import typer.main

import fairtrial
import fairtrial.terminal
from fairtrial.agents.registry import AGENTS
from fairtrial.cli import app
from fairtrial.config.methods import read_bundled_methods
from fairtrial.core import errors, metrics
from fairtrial.core.faults import FAULT_EXIT_CODE, FaultKind
from fairtrial.sandbox.registry import SANDBOXES
from fairtrial.scaffold.templates import list_template_names

ROOT = Path(__file__).parents[2]
# These commands print the result, whose fields come from its types.
PRINT_THE_RESULT = ("run", "analyze", "gate", "report", "regrade", "demo")
# Objects whose keys are the user's words, or ours for a reader.
_BY_NAME = re.compile(
    r"calibrate (tasks|model_judged|.*\.layers|.*\.scores)|grade \w+|status faults|verify (un)?checked"
    r"|plan (differences|instruction_files)(\.\*)?"
    r"|(try|show) (metrics|passed|seats|tests|judged\.(dimensions|requirements|tested))"
)
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def python():
    for module in (fairtrial, fairtrial.terminal):
        for name in module.__all__:
            found, path = getattr(module, name), f"{module.__name__}.{name}"
            yield from _class(path, found) if inspect.isclass(found) else _function(path, found)


def _class(path, cls):
    yield f"python {path}" + " is an Exception" * issubclass(cls, Exception)
    if dataclasses.is_dataclass(cls):
        yield from _attributes(path, cls)
    for name, member in vars(cls).items():
        special = name in ("__fspath__", "__enter__", "__exit__", *["__init__"] * (not dataclasses.is_dataclass(cls)))
        if (name.startswith("_") and not special) or name in getattr(cls, "__dataclass_fields__", ()):
            continue
        if inspect.isfunction(member):
            yield from _function(f"{path}.{name}", member)
        else:
            kind = inspect.signature(member.fget).return_annotation if isinstance(member, property) else type(member)
            yield f"python {path}.{name}: {_type(kind)}"


def _function(path, function):
    signature = inspect.signature(function)
    yield f"python {path}() -> {_type(signature.return_annotation)}"
    for number, given in enumerate((p for p in signature.parameters.values() if p.name != "self"), 1):
        place = {given.KEYWORD_ONLY: "keyword ", given.VAR_POSITIONAL: "*"}.get(given.kind, f"{number}. ")
        default = "" if given.default is given.empty else f" = {given.default!r}"
        yield f"python {path}({place}{given.name}: {_type(given.annotation)}{default})"


def _attributes(path, cls):
    """By the way to reach them, since the names of the inner classes are not public."""
    for name, kind in typing.get_type_hints(cls).items():
        yield f"python {path}.{name}: {_type(kind)}"
        for step, inner in _inner_classes(kind):
            yield from _attributes(f"{path}.{name}{step}", inner)
            extra = {name for name in dir(inner) if not name.startswith("_")} - inner.__dataclass_fields__.keys()
            yield from (f"python {path}.{name}{step}.{member}" for member in sorted(extra))


def _inner_classes(kind, step=""):
    if dataclasses.is_dataclass(kind):
        yield step, kind
    for part in typing.get_args(kind):
        yield from _inner_classes(part, step + {tuple: "[]", dict: ".*"}.get(typing.get_origin(kind), ""))


def _type(kind):
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:
        return " | ".join(map(repr, parts))
    if origin in (typing.Union, types.UnionType):
        return " | ".join(map(_type, parts))
    if origin:
        return f"{origin.__name__}[{', '.join(map(_type, parts))}]"
    if kind in (None, type(None), ...):
        return "..." if kind is ... else "None"
    name = getattr(kind, "__name__", None) or str(kind).removeprefix("typing.")
    is_inner = dataclasses.is_dataclass(kind) and name not in (*fairtrial.__all__, *fairtrial.terminal.__all__)
    return "object" if is_inner else name


def commands():
    group = typer.main.get_command(app)
    for name, command in {"": group, **dict(sorted(group.commands.items()))}.items():
        start = f"command fairtrial {name}".strip()
        yield start
        hints = typing.get_type_hints(command.callback.__wrapped__)
        arguments = [given for given in command.params if given.param_type_name == "argument"]
        for given in command.params:
            if given in arguments:
                what = f"argument {arguments.index(given) + 1}" + ", any number" * (given.nargs == -1)
            else:
                what = " ".join(given.opts) + " VALUE" * (0 if given.is_flag else given.nargs)
                what += ", repeatable" * given.multiple
            has_default = not (given.required or given.default is None or given.default is False)
            yield f"{start} {what}" + ", required" * given.required + f" = {given.default}" * has_default
            yield from (f"{start} {given.opts[0]} {choice}" for choice in _choices(hints[given.name]))
    for error in (errors.CheckFailed, errors.BadInput, errors.Unfinished):
        yield f"exit {error.exit_code} {error.__name__}"
    yield f"exit {FAULT_EXIT_CODE} from an arm's command is a fault"


def _choices(kind):
    return [word for form in (kind, *typing.get_args(kind)) if isinstance(form, enum.EnumType) for word in form]


def toml_keys():
    """From the schemas, which another test holds to the models."""
    for name in ("experiment", "task", "rubric", "method"):
        schema = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
        yield from (f"{name}.toml {line}" for line in _keys(schema, "", schema["definitions"]))


def _keys(schema, path, definitions, needed=False):
    """Each form that a key may take has a line, so that a new form is an addition."""
    if "default" in schema:
        yield f"{path} = {json.dumps(schema['default'])}"
    if "$ref" in schema:
        yield from _keys(definitions[schema["$ref"].rpartition("/")[2]], path, definitions, needed)
    for form in schema.get("anyOf", ()) or schema.get("allOf", ()):
        yield from _keys(form, path, definitions, needed)
    if words := schema.get("enum"):
        yield from (f"{path}: {json.dumps(word)}" for word in words)
    elif (kind := schema.get("type")) not in (None, "object", "array"):
        bounds = [f"{bound} {schema[bound]}" for bound in ("minimum", "exclusiveMinimum", "maximum") if bound in schema]
        yield f"{path}: " + ", ".join([*([kind] if isinstance(kind, str) else kind), *bounds, *["required"] * needed])
    for name, inner in schema.get("properties", {}).items():
        inner_path = f"{path}.{name}".lstrip(".")
        if inner_path in ("task_defaults", "factors", "defaults"):
            shared = re.search(r"/definitions/(.+?)(Keys|File)", json.dumps(inner))[1].lower()
            yield f"{inner_path}: table of {shared} keys"
        else:
            yield from _keys(inner, inner_path, definitions, name in schema.get("required", ()))
    if "items" in schema:
        yield from _keys(schema["items"], f"{path}[]", definitions)
    if inner := schema.get("additionalProperties"):
        yield from _keys(inner, f"{path}.*", definitions)


def json_fields(printed):
    result = {field.name for field in dataclasses.fields(fairtrial.Result)}
    for occasion, document in sorted(printed.items()):
        command = occasion.partition(",")[0]
        if command in PRINT_THE_RESULT and result <= document.keys():
            yield f"json {command} has the fields of fairtrial.Result"
            document = {key: value for key, value in document.items() if key not in result}
        for key, value in document.items():
            yield from _fields(f"{command} {key}", value)


def _fields(path, value):
    yield f"json {path}" + (f": {_JSON_TYPES[type(value)]}" if value is not None else "")
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _fields(f"{path}.{'*' if _BY_NAME.fullmatch(path) else key}", inner)
    for inner in value if isinstance(value, list) else ():
        if isinstance(inner, dict):  # whether a list of sentences is empty is no promise
            yield from _fields(f"{path}[]", inner)


def names():
    """Findings, flags and variables count only while the docs name them and the source still does."""
    files = (path for path in (ROOT / "src/fairtrial").rglob("*.py") if "bundled" not in path.parts)
    source = "".join(path.read_text() for path in files)
    results = (ROOT / "docs/results.md").read_text()
    for kind in ("finding", "flag"):
        section = results.partition(f"\n## {kind.title()}s\n")[2].partition("\n## ")[0]
        words = re.findall(r"`([a-z-]+)`", "".join(re.findall(r"^\|([^|]+)\|", section, re.MULTILINE)))
        built = re.compile(r"^task-(?=ceiling|floor)")
        yield from (f"{kind} {word}" for word in sorted(words) if f'"{built.sub("", word)}"' in source)
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    variables = set(re.findall(r"FAIRTRIAL_[A-Z_]+", docs)) & set(re.findall(r"FAIRTRIAL_[A-Z_]+", source))
    for kind, found in {
        "variable": variables,
        "metric": [metrics.PRIMARY, metrics.JUDGE, "uptake", *metrics.COST_METRICS, *metrics.CODE_MEASURES],
        "fault": [fault.value for fault in FaultKind],
        "agent": AGENTS,
        "method": read_bundled_methods(),
        "sandbox": SANDBOXES,
        "template": list_template_names(),
    }.items():
        yield from (f"{kind} {name}" for name in sorted(found))


def listing(printed):
    return list(dict.fromkeys([*python(), *commands(), *toml_keys(), *json_fields(printed), *names()]))
