"""Checks a machine outside any experiment: what is installed, which sandboxes start, and what to do next."""

import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import suppress

from fairtrial.agents.installation_recipe import run_host_command
from fairtrial.agents.registry import AGENTS
from fairtrial.config.methods import MethodFile, PackageKeys, read_bundled_methods
from fairtrial.core.disk import scratch_folder
from fairtrial.core.errors import BadInput
from fairtrial.core.version import VERSION
from fairtrial.host.methods import check_local_method
from fairtrial.sandbox.base import SandboxUnavailable
from fairtrial.sandbox.registry import SANDBOXES
from fairtrial.workflows.doctor.check import DoctorCheck


def run_checks() -> Iterator[DoctorCheck]:
    """Check git, each sandbox, each agent and each bundled method on this machine."""
    yield DoctorCheck("fairtrial", True, f"{VERSION}, on Python {platform.python_version()}")
    yield check_git()
    with scratch_folder() as folder:
        for name, kind in SANDBOXES.items():
            if name != "none":
                try:
                    yield DoctorCheck(name, True, f"{kind.start(folder, []).version}, and it starts")
                except SandboxUnavailable as error:
                    yield DoctorCheck(name, False, str(error))
    for agent in AGENTS.values():
        if package := agent.get_package(()):
            found = shutil.which(package.program)
            advice = f"Install {package.name}, or set agent_version in an arm."
            yield DoctorCheck(agent.name, bool(found), found or advice)
    for name, file in read_bundled_methods().items():
        yield _check_method(name, file)


def check_git() -> DoctorCheck:
    """Check that git is on PATH."""
    git = shutil.which("git")
    return DoctorCheck("git", bool(git), git or "It is not installed. Install it: sudo apt-get install git")


def _check_method(name: str, file: MethodFile) -> DoctorCheck:
    makers = f"Its makers' instructions: {file.homepage}"
    package = file.package
    if file.installation:
        is_there, state = check_local_method(name, file, os.environ)
        return DoctorCheck(name, is_there, state if file.homepage in state else f"{state}\n{makers}")
    if package is None:
        return DoctorCheck(name, True, f"A method with nothing to install.\n{makers}")
    if package.version is None:
        found = shutil.which(package.program)
        return DoctorCheck(name, bool(found), f"{found or f'A method. Install {package.name}.'}\n{makers}")
    missing = _missing_installers(package)
    state = f"It needs {' and '.join(missing)}." if missing else "fairtrial installs it when an arm uses it."
    agents = f" for {' or '.join(file.agents)}" if file.agents else ""
    return DoctorCheck(name, not missing, f"A method{agents}: {package.name} {package.version}. {state}\n{makers}")


def _missing_installers(package: PackageKeys) -> list[str]:
    if package.registry != "npm" or any(map(shutil.which, ("micromamba", "mamba", "conda"))):
        return []
    have = 0
    with suppress(BadInput, ValueError):
        have = int(run_host_command(["node", "-p", "process.versions.node"], os.environ).partition(".")[0])
    wanted = package.node or 18
    needs = {f"Node.js {wanted} or later (or micromamba)": have >= wanted, "npm": shutil.which("npm")}
    return [need for need, is_met in needs.items() if not is_met]


def suggest_next_step(checks: list[DoctorCheck]) -> str:
    """Return the advice that ends the doctor's report, given its checks."""
    working = {check.name for check in checks if check.ok}
    if "git" not in working:
        return "Install git."
    if working.isdisjoint(SANDBOXES):
        return 'Get a sandbox working as described above, or set sandbox = "none" to run without isolation.'
    return "Try `fairtrial demo`, then `fairtrial init my-experiment`."
