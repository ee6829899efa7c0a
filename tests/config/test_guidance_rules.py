"""Reading an instruction file into its rules and their commands."""

import pytest

from fairtrial.config.guidance_rules import MAX_CHARACTERS, read_rules

GUIDE = """\
---
description: Always run `make nothing`.
---
# Ferry

Ferry is a timetable library. Test files are in `tests/`.

## Style

- **Never** use `any`. Prefer [unknown](https://example.com/unknown), e.g. In a parser.
- Two spaces for indentation
- The project uses `biome` for this.

<!-- Always run `make hidden`. -->

## Finishing

Before you finish, run:

```sh
cd api && pnpm lint 2>&1 | tail
pnpm test  # all of them
```

Each timetable must have:

- a name
- a time zone

## Never

- Edit the lock file
"""


def commands_in(text):
    return {command.text: command.use for rule in read_rules(text) for command in rule.commands}


@pytest.mark.parametrize("text", [GUIDE, "\ufeff" + GUIDE.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_rules_are_told_from_description_and_keep_their_place(text):
    rules = read_rules(text)
    assert [(rule.line, rule.heading, rule.text) for rule in rules] == [
        (10, "Style", "Never use `any`."),
        (10, "Style", "Prefer unknown, e.g. In a parser."),
        (11, "Style", "Two spaces for indentation"),
        (18, "Finishing", "Before you finish, run: `pnpm lint`, `pnpm test`"),
        (25, "Finishing", "Each timetable must have: a name; a time zone"),
        (32, "Never", "Never: Edit the lock file"),
    ]
    assert [(command.words, command.folder) for command in rules[3].commands] == [
        (("pnpm", "lint"), "api"),
        (("pnpm", "test"), ""),
    ]


@pytest.mark.parametrize(
    ("text", "use"),
    [
        ("Run `make lint`.", "required"),
        ("Run `make lint` before you commit.", "required"),
        ("- `make lint` before each commit.", "required"),
        ("Whenever you change code, run `make lint`.", "required"),
        ("Check your work with `make lint`.", "required"),
        ("`make lint` must pass.", "required"),
        ("Never commit without running `make lint`.", "required"),
        ("Don't forget to run `make lint` after each change.", "required"),
        ("After any change:\n\n- `make lint`", "required"),
        ("## Before committing\n\n```\nmake lint\n```", "required"),
        ("## Commands\n\n- `make lint` - Run the linter", "offered"),
        ("| Command | Does |\n|---|---|\n| `make lint` | Run the linter |", "offered"),
        ("To lint, run:\n\n```console\n$ make lint\nall good\n```", "offered"),
        ("You can run `make lint` before you commit.", "offered"),
        ("If you change the schema, run `make lint`.", "offered"),
        ("## Releasing\n\nAlways run `make lint`.", "offered"),
        ("Never run `make lint` without a timeout.", "offered"),
        ("Avoid `make lint` between edits.", "offered"),
        ("After schema changes, run `make lint`.", "offered"),
        ("| Task | Command |\n|---|---|\n| Lint | `make lint` |", "offered"),
        ("Files here must have no imports (checked by `make lint`).", "offered"),
        ("Do _not_ run `make lint`.", "forbidden"),
        ("Use the editor instead of `make lint`.", "forbidden"),
        ("`make lint` is forbidden.", "forbidden"),
        ("Never run these:\n\n- `make lint`", "forbidden"),
    ],
)
def test_what_is_asked_of_a_command(text, use):
    assert commands_in(text) == {"make lint": use}


def test_each_command_of_a_sentence_has_its_own_use():
    assert commands_in("Always run `uv run pytest`, never `pip install x` or `tox -e py`.") == {
        "uv run pytest": "required",
        "pip install x": "forbidden",
        "tox -e py": "forbidden",
    }
    assert commands_in("Run `ferrylint` and `ferry check <file>`.") == dict.fromkeys(
        ["ferrylint", "ferry check <file>"], "required"
    )


@pytest.mark.parametrize(
    "text",
    [
        "Always use `snake_case`, `import type` and `go.mod`. Keep `src/main.py` and `make_thing(a)` short.",
        "Always use `node 22`, `python >= 3.11` and `pytest` fixtures.",
        "Run the `review` skill. Run `typecheck`. Run `tidy` skill first. Run `read_file` on it.",
        "Always do this:\n\n```python\nimport os\n```",
        "Always write tests like this:\n\n```bash\nsetup() {\n  load helper\n}\n```",
        "Always keep this layout:\n\n```\nsrc/ferry\ntests of it\n```",
        "Always do this:\n\n```sh\ncat_free=1\nexport A=1\necho 'one\nferry two'\n```",
    ],
)
def test_other_code_is_no_command(text):
    assert read_rules(text) and commands_in(text) == {}


def test_a_list_of_commands_gives_no_order():
    lint, serve = read_rules("## Commands\n\n- `ferry lint` - Lint it\n- `pnpm dev` - Start the server\n")
    assert not (lint.is_order or serve.is_order)
    assert [(each.is_routine, each.is_aside) for each in (*lint.commands, *serve.commands)] == [
        (True, False),
        (False, True),
    ]


def test_a_rule_is_one_short_printable_line_and_a_huge_file_is_cut():
    (rule,) = read_rules("Never \x1b[2J print\n" + "this " * MAX_CHARACTERS + "\n\nNever reach this.")
    assert rule.text.startswith("Never \\x1b[2J print this") and len(rule.text) == 400
