"""Finds the cached copy of an agent or a method's package, and installs it again if it has lost a file."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from fairtrial.agents.installation import InstalledAgent, InstalledPaths, locate_for_sandbox
from fairtrial.core.cache import INVENTORY_FILE, Inventory, lock_cache_entry
from fairtrial.core.errors import BadInput
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.files import remove_folder
from fairtrial.sandbox.base import Sandbox

_Copy = tuple[InstalledPaths, list[Inventory]]


class AgentCopies:
    """Finds each agent's installed copy in the cache, and remembers its files so that damage is noticed."""

    def __init__(self, sandbox: Sandbox, environ: Mapping[str, str]) -> None:
        self._sandbox, self._environ = sandbox, environ
        self._known: dict[str, _Copy] = {}
        self._lock = threading.Lock()

    def locate(self, installed: InstalledAgent, say: Callable[[str], None]) -> _Copy:
        """Return an intact copy, and the inventory of each of its folders. A container's volume has none."""
        name = installed.fingerprint()
        with self._lock:
            if name not in self._known:
                self._known[name] = self._locate_intact(installed, say)
            elif any(each.find_damage(thorough=False) for each in self._known[name][1]):
                try:
                    self._known[name] = self._locate_intact(installed, say)
                except BadInput as error:
                    raise FaultError(FaultKind.DAMAGED_CACHE, str(error)) from None
            return self._known[name]

    def _locate_intact(self, installed: InstalledAgent, say: Callable[[str], None]) -> _Copy:
        for _ in range(2):
            located = locate_for_sandbox(self._sandbox, installed, self._environ, say)
            found = [each for folder in located.folders if (each := _inventory_or_remove(folder))]
            if len(found) == len(located.folders):
                return located, found
            say(f"The copy of {installed.agent} in the cache is damaged, so it is installed again.")
        raise BadInput(f"{located.folders[0]} is damaged, and could not be replaced. Delete it.")


def _inventory_or_remove(folder: Path) -> Inventory | None:
    with lock_cache_entry(folder):
        if not (folder / INVENTORY_FILE).exists():  # this is its first use
            Inventory.scan(folder).save()
        if found := Inventory.load_if_intact(folder):
            return found
        remove_folder(folder)
        return None
