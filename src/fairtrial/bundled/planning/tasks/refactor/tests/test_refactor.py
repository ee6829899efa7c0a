"""Extracts marked lines through `reshape batch`, and runs each program before and after in other processes."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

# `[group]` starts a group, and `== MODE {options}` a case: `do` must be done, `may` is done rightly or refused, and
# `no` is refused. `>` marks a chosen line. An indented case is the body of f(a). Each is run as f(0) to f(3).
# The option `then` gives the first and last line of a second extraction, from the new function.
CASES = r'''
[plain]
== do {"undo": true}
    count = a + 1
>   net = count * 20
>   gross = net + a
    return net, gross
== do
>   # Show progress.
>   print(a)
>
[bad]
== no
>   if a:
        print(a)
== no
    if a:
>       print(a)
>   print("done")
== no
> LIMIT = 1
== no {"name": "f"}
>   print(a)
[flow]
== do
    total = 0
    for day in range(5):
        if day == a:
            continue
>       total += day
>       print(total)
== do {"params": "a index"}
    index, width, cell = -1, 8, "name"
    print(cell.ljust(width))
>   for index in range(a):
>       print([cell.upper() for cell in ("nail", "bolt")])
>   width = 4
    return str(index + 1).rjust(width), cell
== do {"params": "a"}
    rate = fee = 0
    for month in range(2):
>       if a:
>           rate = 1
>       else:
>           rate = 2
>       fee = rate * 10
        print(month, rate, fee)
== do
    size, rest = 1, []
>   match ["resize", a]:
>       case ["resize", size] if size > 1:
>           print("large")
>       case [_, *rest]:
>           print("other")
>   class Options:
>       limit = size + 1
    return size, rest, Options.limit
== do
>   for row in range(a):
>       last = row
    return last if a else None
== do {"again": "gaps"}
    gaps = []
    for i, time in enumerate([2, 5, 9][:a]):
>       if i:
>           gaps.append(time - previous)
>       previous = time
    return gaps
== do
    if a:
        scale = 2
    def scaled():
>       return scale * a if a else 0
    return scaled()
== do
    result, value = 0, a * 10
    for job in range(5):
>       if job == a == 1:
>           continue
>       result += 1
>       for attempt in range(a):
>           if attempt == 2:
>               return
>       else:
>           if job == 3:
>               break
>       finished = job
>       if a == 2:
>           return result, value  # early
        print(finished)
    else:
        print("all done")
    return result, value
== may
    tries = 0
    for port in range(4):
>       try:
>           if port == a:
>               break
>       finally:
>           tries += 1
    return tries
== may
    stage = "start"
    try:
>       stage = "divide"
>       print(1 / a)
    finally:
        print(stage)
== may
    from contextlib import suppress
    seen = 0
    for count in range(a):
        print(seen)
        with suppress(ZeroDivisionError):
>           seen += 1
>           print(1 / count)
== do
    try:
>       total = a + 1
>       mean = total / a
    except ZeroDivisionError:
        return "empty"
    return total, mean
[scopes]
== may
>   prices = (price * a for price in (1, 2))
    a = max(a, 2)
    return list(prices)
== may
    def report():
        print("level", a)
>   a += 1
>   report()
== do
    label = lambda: f"level {a}"
    for factor in range(3):
>       print(label(), [size * factor for size in (1, 2)])
== do
>   count = a
    def bump():
        nonlocal count
        count += 1
    bump()
    return count
== may
    def advance():
        nonlocal a
        a += 1
    def next_id():
>       advance()
>       return a
    return next_id()
== may
    def pages():
>       yield "first", a
>       yield "second", a
    reader = pages()
    next(reader)
    a *= 2
    return next(reader)
== do {"params": "n a cost"}
    def cost(n):
>       return cost(n - 1) + a if n else 0
    return cost(2)
== do
calls = 0
def record():
    global calls
    calls += 1
def f(a):
>   global calls
>   record()
>   calls += a
    calls *= 2
    return calls
== do
class _Account:
    __fee = 3
    def charge(self, amount):
        def book(account):
>           account.__note = f"café fee {account.__fee}", "see .__fee", amount
        book(self)
        return self.__note
def f(a):
    return _Account().charge(a)
== do
class Model:
    @classmethod
    def load(cls, key):
        return cls.__name__, key
class Cached(Model):
    @classmethod
    def load(klass, key):
>       row = super().load(key)
        return row
class User(Cached):
    pass
f = User.load
== may
class Pool:
    __size = 1
    def debug(self):
>       return f"{self.__size=}"
def f(a):
    return Pool().debug()
== do
class Shop:
    def open(self):
>       class Till:
>           __cash = 2
>           def count(self):
>               return self.__cash
>       self.__till = Till()
        return self.__till.count(), self.__till._Till__cash
def f(a):
    return Shop().open()
[suspend]
== do
>   reply = yield a
>   if a == 1:
>       return "done"
>   a += yield reply
    print(a)
== do
async def ticks(count):
    for tick in range(count):
        yield tick
async def f(a):
>   seen = [tick async for tick in ticks(a)]
    return seen
== do
async def limit():
    return 1
async def rows(count):
>   if count == await limit():
>       return
    yield count
async def f(a):
    return [row async for row in rows(a)]
== do
>   def items():
>       yield a
>   found = list(items())
    return found
== may
    lines = iter(range(a))
    try:
>       yield next(lines)
    except StopIteration:
        yield "empty"
== may
async def prompt(question):
>   answer = yield question
>   print(answer)
    yield "thanks"
async def f(a):
    dialog = prompt(a)
    await dialog.asend(None)
    return await dialog.asend("yes")
== do
    try:
>       yield a
    finally:
        print("closed")
[promises]
== do
    if a:
>       query = f"""select {a}
>         from orders""" + ' where \
>       paid'
> # print(query)
>       sizes = [1,
>  2]
        return query, sizes
== do {"style": "old"}
# coding: latin-1
def f(a):
    if a:
>       entrée = "café"; print(entrée, "<FF>")
>       if a > 1: return entrée, "thé"  # déjà payé
== do
    from functools import cache
>   @cache
>   def limit():
>       return a
    return limit()
== may
    if a == 1:
        print("one")
>   elif a:
>       print("many")
== no
    if a: print("some")
>   else: print("none")
== no {"name": "format"}
def money(amount):
    return format(amount, ".2f")
def f(a):
>   print(a)
    return money(a)
== may {"name": "header"}
    header = "Report"
    def show():
>       print(a)
    show()
    return header
== may
def select(number):
    global part
    part = number
def f(a):
    select(a)
>   print(a)
== may {"name": "__greet"}
class Door:
    def open(self):
>       print("hello")
def f(a):
    Door().open()
== do
def serial(part):
    return part.serial
def f(a):
>   print(a)
== do
def self_test(function):
    function(0)
    return function
# reshape: off
OFFSET = 1
# reshape: on
@self_test
def f(a):
>   print(a + OFFSET)
== no
    # reshape: off
>   print(a)
== may
# reshape: off
OFFSET = 1
def f(a):
    # reshape: on
>   print(a)
== no
>   width = a
    return eval("width * 2")
[caught]
== may
def ship(weight):
    if weight == 1:
        carrier = "post"
    elif weight == 2:
        carrier = "courier"
>   label = f"{weight} kg by {carrier}"
>   print(label)
def f(a):
    try:
        ship(a)
    except Exception:
        return "skipped"
    return "shipped"
== may
def newest(versions):
>   for version in versions:
>       latest = version
    return latest
def f(a):
    try:
        return newest(range(a))
    except UnboundLocalError:
        return "no versions"
[steps]
== do {"then": ["peak = reading * 10", "print(reading, peak)"]}
    readings = [3, 0, 5][:a]
>   for reading in readings:
>       peak = reading * 10
>       print(reading, peak)
    try:
        if readings:
            print(100 / peak)
    except Exception:
        print("bad reading")
== do {"then": ["header = line.upper()", "print(number, header)"]}
from contextlib import nullcontext
def f(a, lock=nullcontext()):
    lines = ["# stock", "nails", "# orders"][:a]
>   for number, line in enumerate(lines):
>       if line.startswith("#"):
>           header = line.upper()
>           print(number, header)
    with lock:
        if lines:
            print("last section", header)
[own_name]
== do
from functools import lru_cache
def f(a):
    @lru_cache(maxsize=None)
    def ways(steps):
        if steps < 2:
            return 1
>       short = ways(steps - 1)
>       long = ways(steps - 2)
        return short + long
    return ways(a + 1)
== do
from functools import wraps
def counted(function):
    @wraps(function)
    def wrapper(*args):
>       print("calling", function.__name__)
>       wrapper.calls += 1
        return function(*args)
    wrapper.calls = 0
    return wrapper
def f(a):
    size = counted(abs)
    return size(-a), size.calls
== do
    class Node:
        def __init__(self, depth):
            self.depth = depth
        def child(self):
>           depth = self.depth + 1
>           return Node(depth)
    return Node(a).child().depth
[streams]
== do
async def fetch(page):
    return ["row"] * (page % 2)
async def pages(count):
    for page in range(count):
>       rows = await fetch(page)
>       if not rows:
>           continue
>       yield page, rows
async def f(a):
    return [page async for page in pages(a)]
== do
async def fetch(user):
    return list(range(user))
async def export(user):
    yield "header"
>   orders = await fetch(user)
>   if not orders:
>       return
>   for order in orders:
>       yield order
async def f(a):
    return [line async for line in export(a)]
[dropped]
== do
import sys
def failing_function():
    tb = sys.exc_info()[2]
    try:
>       while tb.tb_next:
>           tb = tb.tb_next
>       print("failed in", tb.tb_frame.f_code.co_name)
    finally:
        del tb  # Avoid a reference cycle.
def f(a):
    try:
        return 6 / a
    except ZeroDivisionError:
        failing_function()
== do
    image = bytes(range(a))
    try:
>       image = image.lstrip(b"\0")
>       print(max(image))
    except ValueError:
        print("blank")
    del image  # Free it before the slow part.
    return sum(range(a))
[lookalikes]
== do
def eval(node, env):
    if isinstance(node, str):
        return env[node]
    operator, left, right = node
>   x = eval(left, env)
>   y = eval(right, env)
    return x + y if operator == "+" else x * y
def f(a):
    return eval(("+", "n", ("*", "n", "n")), {"n": a})
== do
def coroutine(function):
    def start(*args):
        generator = function(*args)
        next(generator)
        return generator
    return start
def read_pair():
    key = yield
    value = yield
    return key, value
@coroutine
def printer(prefix):
    while True:
>       key, value = yield from read_pair()
>       print(prefix, key, value)
def f(a):
    sink = printer(a)
    sink.send("size")
    sink.send(2)
'''

RUNNER = """
import contextlib, functools, json, sys
def watch(*_):
    global fuel
    fuel -= 1
    if fuel < 0: raise SystemExit
    return watch
def observe(data):
    global fuel
    log, fuel = [], 5000
    space = {"__name__": "m", "print": lambda *a: log.append(repr(a))}
    for a in (None, 0, 1, 2, 3):
        sys.settrace(watch)
        try:
            r = exec(data, space) if a is None else space["f"](a)
            for sent in (None, 4, 5, 6) if hasattr(r, "send") else ():
                log.append(repr(r.send(sent)))
            log.append(repr(r))
        except BaseException as e:
            log.append(repr(e))
        r = None
        sys.settrace(None)
    return log
print(json.dumps([observe(bytes.fromhex(data)) for data in json.load(sys.stdin)]))
"""


def python(*args: str, stdin: str) -> str:
    command = [sys.executable, "-X", "utf8", *args]
    env = {"PATH": os.defpath}
    return subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, timeout=60).stdout


class Case:
    def __init__(self, block: str, path: Path) -> None:
        head, *lines = block.splitlines()
        self.mode, _, options = head.partition(" ")
        self.options: dict[str, Any] = json.loads(options or "{}")
        lines = ["def f(a):", *lines] if lines[0].startswith(("  ", ">  ")) else lines
        marked = [number for number, line in enumerate(lines) if line.startswith(">")]
        lines = [re.sub(r"^>( (?! )|$)", "", line) for line in lines]
        text = "\n".join(re.sub("^>", " ", line) for line in lines) + "\n"
        self.before = text.encode()
        if self.options.get("style"):
            text = text.replace("    ", "\t").replace("<FF>", "\f\x85").replace("\n", "\r\n")
            self.before = text.rstrip().encode("latin-1")
        self.path, self.name, self.chosen = path, self.options.get("name", "part"), slice(marked[0], marked[-1] + 1)
        self.command = f"extract {path} {marked[0] + 1}-{marked[-1] + 1} {self.name}"
        self.replies: list[dict[str, Any]] = []
        self.logs: list[list[str]] = []
        path.write_bytes(self.before)

    def script(self) -> list[str]:
        """Further steps go to a copy, so that the first result can be read."""
        copy = self.path.with_suffix(".copy")
        copy.write_bytes(self.before)
        again, steps = self.command.replace(str(self.path), str(copy)), [self.command]
        if self.options.get("undo"):
            steps += [again + " --diff", again, f"undo {copy}"]
        if old := self.options.get("again"):
            steps += [again, f"rename {copy} f {old} other", f"undo {copy}", f"undo {copy}"]
        return steps

    def second_step(self) -> str:
        data = self.path.read_bytes()
        self.path.with_suffix(".next").write_bytes(data)
        lines = data.decode().splitlines()
        first, last = (next((n for n, s in enumerate(lines, 1) if text in s), 0) for text in self.options["then"])
        return f"extract {self.path.with_suffix('.next')} {first}-{last} smaller_part"

    def versions(self) -> list[bytes]:
        paths = [self.path, self.path.with_suffix(".next")]
        return [self.before, *(path.read_bytes() for path in paths if path.exists())]

    def check(self) -> None:
        after, status = self.path.read_bytes(), self.replies[0]["status"]
        shown = f"{self.replies}\n{after.decode('latin-1')}"
        assert status in {"do": [0], "may": [0, 1], "no": [1]}[self.mode], shown
        if status:
            assert after == self.before and self.replies[0]["stderr"], shown
            return
        assert all(log == self.logs[0] for log in self.logs), shown
        assert not any(reply["status"] for reply in self.replies), shown
        assert self.path.with_suffix(".copy").read_bytes() == self.before
        old, new = self.before.splitlines(), after.splitlines()
        rest = iter(new)
        assert all(line in rest for line in old[: self.chosen.start] + old[self.chosen.stop :]), shown
        tops = [n for n in ast.parse(after).body if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)]
        [made] = [node for node in tops if node.name == self.name]
        inside = b"\n".join(new[made.lineno - 1 : made.end_lineno])
        changing = rb"return|break|continue|global|nonlocal|super|__|#|del |\"|:$"
        line = max((s.strip() for s in old[self.chosen] if not re.search(changing, s)), key=len, default=b"")
        assert not line or (line in inside and after.count(line) == self.before.count(line)), shown
        assert all(comment in after for comment in re.findall(rb"#[^\r\n]*", self.before)), shown
        assert all(kept in after for kept in re.findall(rb"(?s)# reshape: off.*?# reshape: on", self.before)), shown
        if "params" in self.options:
            given = {node.arg for node in ast.walk(made.args) if isinstance(node, ast.arg)}
            assert given <= set(self.options["params"].split()), shown
        if self.options.get("style"):
            assert after.count(b"\n") == after.count(b"\r\n") and not re.search(rb"\n\t* +\S", after), shown


Groups = dict[str, list[Case]]


@pytest.fixture(scope="module")
def groups(tmp_path_factory: pytest.TempPathFactory) -> Groups:
    folder = tmp_path_factory.mktemp("cases")
    parts = re.split(r"^\[(\w+)\]\n", CASES, flags=re.M)[1:]
    found = {
        name: [Case(block, folder / f"{name}{n}.py") for n, block in enumerate(text.split("\n== "))]
        for name, text in zip(parts[::2], (text.removeprefix("== ") for text in parts[1::2]), strict=False)
    }
    cases = [case for group in found.values() for case in group]
    steps = [(case, step) for case in cases for step in case.script()]
    for (case, _), reply in zip(steps, batch([step for _, step in steps]), strict=True):
        case.replies.append(reply)
    further = [case for case in cases if "then" in case.options]
    for case, reply in zip(further, batch([case.second_step() for case in further]), strict=True):
        case.replies.append(reply)
    programs = [(case, data.hex()) for case in cases for data in case.versions()]
    logs = json.loads(python("-IS", "-c", RUNNER, stdin=json.dumps([data for _, data in programs])))
    for (case, _), log in zip(programs, logs, strict=True):
        case.logs.append([re.sub(r"<(generator|coroutine) [^>]*>", r"\1", entry) for entry in log])
    return found


def batch(commands: list[str]) -> list[dict[str, Any]]:
    return [json.loads(line) for line in python("-m", "reshape", "batch", stdin="\n".join(commands)).splitlines()]


def check(cases: list[Case]) -> None:
    for case in cases:
        case.check()


class TestBase:
    def test_extracts_previews_and_undoes(self, groups: Groups) -> None:
        check(groups["plain"])
        assert "+def part(" in groups["plain"][0].replies[1]["stdout"]


class TestRobustness:
    def test_refuses_other_lines(self, groups: Groups) -> None:
        check(groups["bad"])

    def test_bad_usage(self, tmp_path: Path) -> None:
        path, text = tmp_path / "m.py", "def f(a):\n    print(a)\n"
        path.write_text(text)
        tails = ["x g", "2-1 g", "0-2 g", "2-3 g", "2-2 class", "2-2 g --diff"]
        replies = batch([f"extract {path}x 2-2 g", *(f"extract {path} {tail}" for tail in tails)])
        assert [reply["status"] for reply in replies] == [2] * 6 + [0] and path.read_text() == text


class TestPrimary:
    def test_values_and_ways_out(self, groups: Groups) -> None:
        """The task: "Must behave as it did", "takes none whose earlier value cannot matter", and may "leave early"."""
        check(groups["flow"])

    def test_closures_and_methods(self, groups: Groups) -> None:
        """The task: "Must behave as it did", "even when the lines come from a method or a nested function"."""
        check(groups["scopes"])

    def test_yield_and_await(self, groups: Groups) -> None:
        """The task: Functions "yield and await all over the place", which is not "in itself a reason to refuse"."""
        check(groups["suspend"])

    def test_text_names_and_frozen_lines(self, groups: Groups) -> None:
        """The task: The lines "keep their text", and "what the README promises of every command holds"."""
        check(groups["promises"])

    def test_missing_value_that_a_caller_survives(self, groups: Groups) -> None:
        """The task: "The program must behave as it did". Only "a run that fails today" is excused.

        These runs succeed, because a caller handles the error. A refusal is accepted.
        """
        check(groups["caught"])

    def test_second_step_in_the_new_function(self, groups: Groups) -> None:
        """The task: "People work in small steps, so `reshape` must still be able to work on both functions".

        The lines of the second step could be extracted before the first, so added code must not stand in their way.
        """
        check(groups["steps"])

    def test_nested_definition_that_uses_its_own_name(self, groups: Groups) -> None:
        """The task: "Refuse good lines only if" a function that gets values as arguments "cannot be trusted".

        The name is bound once, by its own `def` or `class`, so its value cannot change under the lines.
        """
        check(groups["own_name"])

    def test_leaving_early_in_an_async_generator(self, groups: Groups) -> None:
        """The task: To "leave early, yield and await" is not "in itself a reason to refuse".

        Nothing has to be sent in, cleaned up or handed back: leaving early leads where the end of the lines does.
        """
        check(groups["streams"])

    def test_variable_that_is_only_deleted_afterwards(self, groups: Groups) -> None:
        """The task: "Refuse good lines only if" a function "cannot be trusted to do the same".

        An exception loses the new value, but nothing reads it. README: when an object is freed may differ.
        """
        check(groups["dropped"])

    def test_own_functions_with_special_names(self, groups: Groups) -> None:
        """The task: "Refuse good lines only if ... the README calls for it", or a function cannot do the same.

        The file defines its own `eval` and `coroutine`, and nothing in it "reaches its variables by name".
        """
        check(groups["lookalikes"])
