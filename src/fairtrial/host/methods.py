"""Gets the programs that methods need, and shows them to a trial."""

import shlex
from collections.abc import Callable, Mapping, Sequence

from fairtrial.agents.base import Agent, AgentCall, AgentCommand, AgentPackage
from fairtrial.agents.installation import InstalledAgent, InstalledPaths, install_for_sandbox
from fairtrial.core.errors import BadInput
from fairtrial.host.host import Host
from fairtrial.host.methods__1_supplied import _mount_local_method
from fairtrial.model.experiment import Experiment, Method, MethodPackage
from fairtrial.sandbox.session__1_room import SandboxSession


class _MethodAsAgent(Agent):
    """A method's package is installed and frozen as an agent's is."""

    def __init__(self, name: str, package: MethodPackage) -> None:
        self.name = name
        self._package = AgentPackage(package.registry, package.name, package.program, package.pins, package.node)

    def get_package(self, args: Sequence[str]) -> AgentPackage:
        return self._package

    def build_command(self, call: AgentCall) -> AgentCommand:
        raise NotImplementedError


def install_methods(
    experiment: Experiment, earlier: Mapping[str, InstalledAgent], host: Host, say: Callable[[str], None]
) -> dict[str, InstalledAgent]:
    found: dict[str, InstalledAgent] = {}
    for method in (method for arm in experiment.arms for method in arm.methods):
        if method.installation and host.sandbox.has_images:
            raise BadInput(
                f"The method {method.name} runs from your own installation, which a container cannot use. "
                'Set sandbox = "bubblewrap".'
            )
        if method.package and (key := method.package.key) not in found:
            toolkit = _MethodAsAgent(method.name, method.package)
            installed = earlier.get(key) or install_for_sandbox(
                host.sandbox, toolkit, (), method.package.version, host.environ, say
            )
            found |= {key: installed} if installed else {}
    return found


def mount_method(session: SandboxSession, method: Method, installed: Mapping[str, InstalledAgent], host: Host) -> None:
    if method.tools:
        session.path.insert(0, session.mount(host.tree_cache.checkout(method.tools), f"/sandbox/methods/{method.name}"))
    _mount_local_method(session, method, host)
    if method.package:
        _mount_package(
            session, method.name, method.package, host.mount_installed(session, installed[method.package.key])
        )


def _mount_package(session: SandboxSession, name: str, package: MethodPackage, located: InstalledPaths) -> None:
    programs = session.folder / "toolkits" / name
    programs.mkdir(parents=True)
    (programs / package.program).write_text(f'#!/bin/sh\nexec {shlex.quote(str(located.program))} "$@"\n')
    (programs / package.program).chmod(0o755)
    session.path.insert(0, session.mount(programs, f"/sandbox/toolkits/{name}"))
    # Last, so that where the system has a Node.js, the task's own commands run on the same one in every arm.
    session.path += map(str, located.bin_folders)
