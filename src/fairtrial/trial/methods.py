"""Gets the programs that methods need, and shows them to a trial."""

import shlex
from collections.abc import Callable, Mapping, Sequence

from fairtrial.agents.base import Agent, Call, Invocation, Package
from fairtrial.agents.installation import Installed, Located, install_in
from fairtrial.core.errors import BadInput
from fairtrial.design.model import Experiment, Method, MethodPackage
from fairtrial.environments.bench import Host
from fairtrial.sandbox.room import Room
from fairtrial.trial.supplied import furnish_supplied


class _Toolkit(Agent):
    """A method's package is installed and frozen as an agent's is."""

    def __init__(self, name: str, package: MethodPackage) -> None:
        self.name = name
        self._package = Package(package.registry, package.name, package.program, package.pins, package.node)

    def package(self, args: Sequence[str]) -> Package:
        return self._package

    def invocation(self, call: Call) -> Invocation:
        raise NotImplementedError


def install_methods(
    experiment: Experiment, earlier: Mapping[str, Installed], host: Host, say: Callable[[str], None]
) -> dict[str, Installed]:
    found: dict[str, Installed] = {}
    for method in (method for arm in experiment.arms for method in arm.methods):
        if method.installation and host.sandbox.has_images:
            raise BadInput(
                f"The method {method.name} runs from your own installation, which a container cannot use. "
                'Set sandbox = "bubblewrap".'
            )
        if method.package and (key := method.package.key) not in found:
            toolkit = _Toolkit(method.name, method.package)
            installed = earlier.get(key) or install_in(
                host.sandbox, toolkit, (), method.package.version, host.environ, say
            )
            found |= {key: installed} if installed else {}
    return found


def furnish(room: Room, method: Method, installed: Mapping[str, Installed], host: Host) -> None:
    if method.tools:
        room.path.insert(0, room.mount(host.stock.folder(method.tools), f"/sandbox/methods/{method.name}"))
    furnish_supplied(room, method, host)
    if method.package:
        _furnish_package(room, method.name, method.package, host.mount_installed(room, installed[method.package.key]))


def _furnish_package(room: Room, name: str, package: MethodPackage, located: Located) -> None:
    programs = room.folder / "toolkits" / name
    programs.mkdir(parents=True)
    (programs / package.program).write_text(f'#!/bin/sh\nexec {shlex.quote(str(located.program))} "$@"\n')
    (programs / package.program).chmod(0o755)
    room.path.insert(0, room.mount(programs, f"/sandbox/toolkits/{name}"))
    # Last, so that where the system has a Node.js, the task's own commands run on the same one in every arm.
    room.path += map(str, located.path)
