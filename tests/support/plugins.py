"""The files of small Claude Code plugins."""

import json

MANIFEST = ".claude-plugin/plugin.json"


def described(name, front=""):
    """The text of a skill, a command or an agent."""
    return (
        f"---\ndescription: Use for questions about the {name} service.\n{front}---\nThe {name} leaves on the hour.\n"
    )


def hooks(**commands):
    events = {event: [{"hooks": [{"type": "command", "command": command}]}] for event, command in commands.items()}
    return json.dumps({"hooks": events})


def write_plugin(lab, files=None, folder="kit", **manifest):
    """Write the plugin kit, which has the skill ferry unless `files` says otherwise."""
    files = {"skills/ferry/SKILL.md": described("ferry")} if files is None else files
    files = {MANIFEST: json.dumps({"name": "kit"} | manifest)} | files
    return lab.write({f"{folder}/{path}": content for path, content in files.items()})
