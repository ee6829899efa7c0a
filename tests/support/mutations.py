"""Changes to a ledger that keep its types, so that most get past the schema as well as the re-hashed chain."""

import copy
from collections import defaultdict

from fairtrial.record.entries import ENTRY_TYPES

_NUMBERS = (0, -1, 1, 2, 10**9, -(10**9), 10**30, 10**400)
_FLOATS = (0.0, -1.0, 0.5, 1e-320, 1e-30, 1 - 1e-16, 1e30, 1.7e308, -1.7e308)
_TEXTS = ("", "x", "../..", "\0", "\ud800", "\x1b[2J", "(", "{0}", "0" * 64, "y" * 5000, "primary", "judge", "cost_usd")


def with_defaults(lines):
    """Fill in each entry's defaults, since a field that is left out could never be changed."""
    return [
        line | {"data": ENTRY_TYPES[line["kind"]].model_validate(line["data"]).model_dump(mode="json")}
        for line in lines
    ]


def places(lines):
    """List each path into the ledger, grouped by shape, so that a rare field is tried as often as a common one."""
    found = defaultdict(list)

    def walk(value, path, shape):
        found[shape].append(path)
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            walk(value[key], (*path, key), (*shape, key if isinstance(key, str) else "*"))

    for number, line in enumerate(lines):
        kind = "freeze" if "registration" in line["data"] else line["kind"]
        found["line", line["kind"]].append((number,))
        walk(line["time"], (number, "time"), (kind, "time"))
        walk(line["data"], (number, "data"), (kind,))
    return list(found.values())


def replacements(value):
    """Return odd values of the same type as `value`."""
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [None, *(_NUMBERS if isinstance(value, int) else _FLOATS)]
    if isinstance(value, str):
        return [None, *_TEXTS]
    if isinstance(value, list):
        return [None, [], value[1:], value * 2, value[::-1], [*value, "x"]]
    if isinstance(value, dict):
        items = list(value.items())
        other = items[0][1] if items else 1
        return [None, {}, dict(items[1:]), dict(items[:-1]), *(value | {key: other} for key in ("", "x", "\ud800"))]
    return [0, -1, 1e308, 10**400, "", "x", [], {}, [1, 0]]


def mutate(lines, paths, draw):
    """Change one path in `lines`, or all of its shape. Return the path and the change."""
    path = draw.choice([paths[-1], draw.choice(paths)])
    if len(path) == 1:
        line, to = lines.pop(path[0]), draw.randrange(len(lines))
        lines[to:to] = [copy.deepcopy(line) for _ in range(draw.randrange(3))]
        return path, to
    new = draw.choice(replacements(_parent(lines, path)[path[-1]]))
    for each in draw.choice([[path], [other for other in paths if other[-1] == path[-1]]]):
        _parent(lines, each)[each[-1]] = new
    return path, new


def _parent(value, path):
    for key in path[:-1]:
        value = value[key]
    return value
