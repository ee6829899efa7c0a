"""Spoils valid samples, by structure and by bytes."""

import copy
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st


class Raw(str):
    """JSON text that `json.dumps` cannot write."""


NUMBERS = [0, -1, 0.5, -0.0, 2**31, 2**53, 2**64, 10**30, 1e308, 5e-324]
NUMBERS += map(Raw, ["NaN", "Infinity", "-Infinity", "1e999", "-1e999", "9" * 400, "9" * 5000])
TEXTS = ["", " ", "7", "nan", "\0", "\ud800", "a\udfffb", "\x1b[2J", "\u202e", "é" * 3000, "a\nb", "../x", "{", "{}"]
NESTS = [Raw(a * n + "1" + b * n) for n in (30, 150, 400, 900, 5000) for a, b in ("[]", ('{"a":', "}"))]
OTHERS = [None, True, False, [], {}, [None], [[]], [{}], {"": None}]
PIECES = [b"", b"\0", b"\xff", b"\xef\xbb\xbf", b"\xed\xa0\x80", b"\n", b"\r", b'"', b"\\", b"-", b"e999", b"}", b","]


def fuzz(quick, long):
    """Gives the test a seeded `rng`: `quick` times by default, and `long` times under the slow mark."""

    def decorate(test):
        def run(cases, **fixtures):
            @settings(max_examples=cases)
            @given(st.randoms(use_true_random=True))
            def each(rng):
                test(rng, **fixtures)

            each()

        @pytest.mark.parametrize("cases", [quick, pytest.param(long, marks=pytest.mark.slow)])
        def both(request, cases):
            names = test.__code__.co_varnames[1 : test.__code__.co_argcount]
            run(cases, **{name: request.getfixturevalue(name) for name in names})

        return both

    return decorate


def places(value):
    """Each (container, key) inside `value`."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def spoil(rng, sample):
    """A copy with one to three changes, so that the rest still leads a reader to them."""
    sample = copy.deepcopy(sample)
    for _ in range(rng.randint(1, 3)):
        if not (found := list(places(sample))):
            break
        (holder, key), (other, other_key) = rng.choice(found), rng.choice(found)
        alike = NUMBERS if isinstance(holder[key], int | float) else TEXTS
        odd = copy.deepcopy(rng.choice(rng.choice([alike, alike, NUMBERS, TEXTS, NESTS, OTHERS])))
        match rng.randrange(8):
            case 0:
                del holder[key]
            case 1:
                holder[key] = copy.deepcopy(other[other_key])
            case 2 if isinstance(holder, dict):
                holder[rng.choice(TEXTS)] = rng.choice([holder[key], odd])
            case 2:
                holder.insert(key, copy.deepcopy(holder[key]))
            case 3 if isinstance(holder, dict):
                holder[rng.choice(TEXTS)] = holder.pop(key)
            case _:
                holder[key] = odd
    return sample


def dump(value):
    if isinstance(value, dict):
        return b"{" + b",".join(dump(key) + b":" + dump(item) for key, item in value.items()) + b"}"
    if isinstance(value, list):
        return b"[" + b",".join(map(dump, value)) + b"]"
    return (value if isinstance(value, Raw) else json.dumps(value)).encode()


def damage(rng, data):
    """Cut short, in another encoding, or with a few bytes changed."""
    if rng.random() < 0.3:
        return data[: rng.randint(0, len(data))]
    if rng.random() < 0.1:
        return data.decode("latin-1").encode(rng.choice(["utf-16", "utf-16-be", "utf-32", "utf-8-sig"]))
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(data))
        data = data[:at] + rng.choice([*PIECES, rng.randbytes(2)]) + data[at + rng.randrange(4) :]
    return data


def sometimes_damage(rng, data):
    return damage(rng, data) if rng.random() < 0.25 else data


def check_tokens(tokens):
    if tokens is not None:
        assert all(type(count) is int and 0 <= count < 2**63 for count in tokens)
        assert tokens.cache_write_1h <= tokens.cache_write


def check_storable(value):
    """A stored value must be written as strict JSON in UTF-8, and read back the same."""
    text = json.dumps(value.model_dump(mode="json"), allow_nan=False, ensure_ascii=False).encode()
    assert type(value).model_validate_json(text) == value


def check_message(error):
    assert len(str(error)) < 3000 and not re.search("[\0\x1b\u202e\ud800-\udfff]", str(error))
