"""What earlier builds did. Most facts are common to many jobs, so their fingerprints are stored once."""

from pathlib import Path

from .facts import Facts
from .util import encode, read_table, write

FORMAT = 3


class State:
    def __init__(self, root: Path, facts: Facts, clean: bool) -> None:
        self._path = root / ".quire" / "state.json"
        self._facts = facts
        saved = {} if clean else read_table(self._path)
        if saved.get("format") != FORMAT:
            saved = {}
        self._jobs: dict[str, list[str]] = saved.get("jobs", {})
        self._before: dict[str, str] = saved.get("facts", {})
        self._after: dict[str, str] = {}

    def fresh(self, job: str) -> bool:
        keys = self._jobs.get(job)
        return keys is not None and all(self._before.get(key) == self._facts.fingerprint(key) for key in keys)

    def record(self, job: str, keys: list[str]) -> None:
        self._jobs[job] = keys
        self._after.update({key: self._facts.fingerprint(key) for key in keys})

    def retain(self, jobs: set[str]) -> None:
        self._jobs = {job: keys for job, keys in self._jobs.items() if job in jobs}

    def save(self) -> None:
        used = {key for keys in self._jobs.values() for key in keys}
        facts = {key: value for key, value in (self._before | self._after).items() if key in used}
        write(self._path, encode({"format": FORMAT, "jobs": self._jobs, "facts": facts}))
