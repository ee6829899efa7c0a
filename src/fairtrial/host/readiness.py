"""Checks an experiment's agents, installs them and loads its keys, before anything is spent."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from fairtrial.agents.installed import InstalledAgent
from fairtrial.agents.registry import AGENTS, installation_key
from fairtrial.config.schema import referenced_variables
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.host.host import Host
from fairtrial.host.secret_inputs import warn_of_ordinary_values
from fairtrial.model.experiment import Arm, Experiment, Phase

_LOOKS_SECRET = re.compile(r".*_(API_KEY|TOKEN|SECRET|SECRET_ACCESS_KEY|PASSWORD)=[^/\s]\S{15,}")
# The key is usually the treatment itself, so the remedy is another way to give it.
_ALTERNATIVES = {
    "skills": "lay the skills in the tree with `files`, where the program reads them",
    "mcp": "lay the configuration in the tree with `files`, where the program reads it",
    "plugins": "give their skills with `skills` and their servers with `mcp`",
    "reply": "give the answer beforehand with `prompt_suffix`",
}


def check_agents(experiment: Experiment) -> None:
    """Raise BadInput if an arm or the judge names an unknown agent, or gives one a treatment that it cannot use."""
    for arm in experiment.arms_and_judge:
        if problem := next(_agent_problems(experiment, arm), None):
            who = f"the arm {arm.name}" if arm in experiment.arms else "the judge"
            raise BadInput(f"experiment.toml: {who} {problem}")


def _agent_problems(experiment: Experiment, arm: Arm) -> Iterator[str]:
    treatments = [key for key in _ALTERNATIVES if getattr(arm, key)]
    phases = [phase for phase in arm.phases if phase.agent]
    if not phases:
        for key in treatments:
            yield f"has {key}, which a command cannot use. Set `agent` in place of `command`, or {_ALTERNATIVES[key]}."
    for phase in phases:
        agent = AGENTS.get(phase.agent or "")
        if agent is None:
            yield f"has agent = '{phase.agent}', which is not known. {suggest_spelling(phase.agent or '', AGENTS)}"
            return
        able = {
            "skills": agent.skills_folder,
            "mcp": agent.supports_mcp,
            "plugins": agent.supports_plugins,
            "reply": agent.reply_mode,
        }
        for key in treatments:
            if not able[key]:
                other = "claude-code" if key == "plugins" else "another agent"
                yield f"has {key}, which {agent.name} cannot use. Choose {other}, or {_ALTERNATIVES[key]}."
        if phase.agent_version and agent.get_package(phase.args) is None:
            yield f"has agent_version, but there is no package of {agent.name} to install. Remove it."
        if agent.needs_model and not phase.model:
            yield f"uses {agent.name}, which needs a model. Add it."
        addressed = all(experiment.seats[seat].base_url for seat in phase.seats)
        if not (addressed or arm.network != "model" or agent.get_default_provider(phase.model, phase.args)):
            yield f"uses {agent.name}, which has no usual provider for that model. Add base_url."


def agent_phases(experiment: Experiment) -> Iterator[Phase]:
    """Yield every phase, of the arms and the judge, that runs an agent rather than a command."""
    return (phase for arm in experiment.arms_and_judge for phase in arm.phases if phase.agent)


def install_agents(
    experiment: Experiment, earlier: Mapping[str, InstalledAgent], host: Host
) -> dict[str, InstalledAgent]:
    """Install a frozen copy of each agent that the experiment uses, keeping any that `earlier` has frozen."""
    found: dict[str, InstalledAgent | None] = {}
    for phase in agent_phases(experiment):
        agent, version = AGENTS[phase.agent or ""], phase.agent_version
        key = installation_key(agent.name, version, phase.args)
        if key and key not in found:
            found[key] = earlier.get(key) or host.install(agent, phase.args, version)
    return {key: installed for key, installed in found.items() if installed}


def check_agents_start_in_images(experiment: Experiment, agents: Mapping[str, InstalledAgent], host: Host) -> None:
    """Raise BadInput if an agent cannot start in some task's image, which might else show hours into a run."""
    if not host.sandbox.has_images:
        return
    for installed in agents.values():
        if volume := host.locate_installed(installed).volume:
            for task in experiment.tasks:
                try:
                    host.prepare_environment(task).sandbox.check_programs_start(volume)
                except BadInput as error:
                    raise BadInput(f"{task.name}: {error}") from None


def load_secrets(experiment: Experiment, host: Host, *, required: bool = True) -> None:
    """Read every key and variable that the experiment needs, so that their values are scrubbed from the record.

    Raises BadInput if one is missing and `required` is true.
    """
    ignored = () if required else (BadInput,)
    for arm in experiment.arms_and_judge:
        for name in referenced_variables(arm.env):
            with suppress(*ignored):
                host.keyring.read_variable(name, f"env of the arm {arm.name}")
        for phase in arm.phases:
            for seat in phase.seats:
                with suppress(*ignored):
                    host.seat_access(phase, seat, experiment.seats[seat], arm.network)
    for name, value in host.environ.items():
        if _LOOKS_SECRET.fullmatch(f"{name}={value}"):
            host.scrub.add(name, value)
    if required:  # money is about to be spent
        warn_of_ordinary_values(experiment, host)
