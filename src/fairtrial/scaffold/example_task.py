"""The task that `init --compare` writes when there are no evals, for the user to rewrite."""

EXAMPLE_TASK_NAME = "example"
EXAMPLE_TASK = {
    "instruction.md": b"""\
Write a commit message for this change: the login form now refuses an empty password,
because an empty one crashed the session store.
""",
    "task.toml": b"""\
# An example to rewrite. instruction.md is the prompt, and any files that it needs go in repo/.
# Each check is one pass-or-fail statement about a trial, and the score is the share that pass.
# Check what a good answer does, not whether it repeats the words of your instructions.

[checks.names-the-change]
reply = '(?i)empty password'  # a regular expression, searched for in the agent's last message

[checks.says-why]
judge = "The commit message says why the change was made."  # a sentence, which a model judges

# A check can also look at:
#   added = 'REGEX'   a line that the agent added       changed = "GLOB"  a file that it changed
#   commit = 'REGEX'  each of its commit messages       ran = "GLOB"      a shell command that it ran
#   skill = "NAME"    a skill that it used              tool = "GLOB"     a tool that it used
#   command = "..."   whether this command passes on its work
# With expect = false, a check passes when the statement is not true.
""",
}
