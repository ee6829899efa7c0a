"""What the journal says, once new versions and withdrawals are applied."""

from collections import defaultdict
from collections.abc import Iterable

from .journal import Record


class Facts:
    def __init__(self, records: Iterable[Record]) -> None:
        files: dict[tuple[str, str], dict[str, Record]] = defaultdict(dict)
        for record in records:
            file = files[record.kind, record.subject]
            file.pop(record.origin, None)
            if not record.withdrawn:
                file[record.origin] = record
        self._files = {key: sorted(file.values(), key=lambda entry: entry.day) for key, file in files.items() if file}

    def about(self, subject: str, kind: str) -> list[Record]:
        """The records by date, and within a date in the order of entry."""
        return self._files.get((kind, subject), [])

    def subjects(self, kind: str) -> list[str]:
        return sorted(subject for file_kind, subject in self._files if file_kind == kind)
