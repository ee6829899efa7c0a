"""Checks, before anything is spent, that an experiment's trials could run here."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from fairtrial.agents.installation import InstalledAgent, install_for_sandbox
from fairtrial.agents.registry import AGENTS, installation_key
from fairtrial.config.names import referenced_variables
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.host.host import Host
from fairtrial.host.secret_inputs import warn_of_ordinary_values
from fairtrial.model.experiment import Arm, Experiment, Phase

_LOOKS_SECRET = re.compile(r".*_(API_KEY|TOKEN|SECRET|SECRET_ACCESS_KEY|PASSWORD)=[^/\s]\S{15,}")
# The key is usually the treatment itself, so the remedy is another way to give it.
_ALTERNATIVES = {
    "skills": "lay the skills in the tree with `files`, where the program reads them",
    "mcp": "lay the configuration in the tree with `files`, where the program reads it",
    "reply": "give the answer beforehand with `prompt_suffix`",
}


def check_agents(experiment: Experiment) -> None:
    for arm in experiment.arms:
        for problem in _agent_problems(experiment, arm):
            raise BadInput(f"experiment.toml: the arm {arm.name} {problem}")
    for problem in _agent_problems(experiment, experiment.judge.arm) if experiment.judge else ():
        raise BadInput(f"experiment.toml: the judge {problem}")


def _agent_problems(experiment: Experiment, arm: Arm) -> Iterator[str]:
    treatments = {"skills": arm.skills, "mcp": arm.mcp, "reply": arm.reply}
    phases = [phase for phase in arm.phases if phase.agent]
    if not phases:
        for key in (key for key, on in treatments.items() if on):
            yield f"has {key}, which a command cannot use. Set `agent` in place of `command`, or {_ALTERNATIVES[key]}."
    for phase in phases:
        agent = AGENTS.get(phase.agent or "")
        if agent is None:
            yield f"has agent = '{phase.agent}', which is not known. {suggest_spelling(phase.agent or '', AGENTS)}"
            return
        able = {"skills": agent.skills_folder, "mcp": agent.supports_mcp, "reply": agent.reply_mode}
        for key in (key for key, on in treatments.items() if on and not able[key]):
            yield f"has {key}, which {agent.name} cannot use. Choose another agent, or {_ALTERNATIVES[key]}."
        if phase.agent_version and agent.get_package(phase.args) is None:
            yield f"has agent_version, but there is no package of {agent.name} to install. Remove it."
        if agent.needs_model and not phase.model:
            yield f"uses {agent.name}, which needs a model. Add it."
        addressed = all(experiment.seats[seat].base_url for seat in phase.seats)
        if not (addressed or arm.network != "model" or agent.get_default_provider(phase.model, phase.args)):
            yield f"uses {agent.name}, which has no usual provider for that model. Add base_url."


def agent_phases(experiment: Experiment) -> Iterator[Phase]:
    return (phase for arm in experiment.arms_and_judge for phase in arm.phases if phase.agent)


def install_agents(
    experiment: Experiment, earlier: Mapping[str, InstalledAgent], host: Host, say: Callable[[str], None]
) -> dict[str, InstalledAgent]:
    """An amendment keeps the copies that were frozen, whatever has been updated since."""
    found: dict[str, InstalledAgent] = {}
    for phase in agent_phases(experiment):
        agent = AGENTS[phase.agent or ""]
        key = installation_key(agent.name, phase.agent_version, phase.args)
        if key and key not in found:
            installed = earlier.get(key) or install_for_sandbox(
                host.sandbox, agent, phase.args, phase.agent_version, host.environ, say
            )
            found |= {key: installed} if installed else {}
    return found


def check_agents_start_in_images(experiment: Experiment, agents: Mapping[str, InstalledAgent], host: Host) -> None:
    """One task's image may lack what an agent needs, and its first trial may be hours into the run."""
    for installed in agents.values() if host.sandbox.has_images else ():
        if volume := host.locate_installed(installed).volume:
            for task in experiment.tasks:
                try:
                    host.prepare_environment(task).sandbox.check_programs_start(volume)
                except BadInput as error:
                    raise BadInput(f"{task.name}: {error}") from None


def load_secrets(experiment: Experiment, host: Host, *, required: bool = True) -> None:
    """Check that every key and variable is at hand, and keep their values out of the record."""
    missing = () if required else (BadInput,)
    for arm in experiment.arms_and_judge:
        for name in referenced_variables(arm.env):
            with suppress(*missing):
                host.keyring.read_variable(name, f"env of the arm {arm.name}")
        for phase, seat in [(step, name) for step in arm.phases for name in step.seats]:
            with suppress(*missing):
                host.seat_access(phase, seat, experiment.seats[seat], arm.network)
    for name, value in host.environ.items():
        if _LOOKS_SECRET.fullmatch(f"{name}={value}"):
            host.scrub.add(name, value)
    if required:  # money is about to be spent
        warn_of_ordinary_values(experiment, host)
