"""Moves content by its hash. Whoever lacks it asks for it, so nothing travels twice."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from fairtrial.core.errors import CheckFailed
from fairtrial.core.limits import MB
from fairtrial.model.outcome import TrialOutcome
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import referenced_blobs

_MESSAGE_BYTES = 8 * MB
_MESSAGE_NAMES = 2000

Piece = tuple[bytes, bool]  # and whether it ends its blob
Read = Callable[[list[str], int], list[Piece]]


def read_pieces(blobs: BlobStore, names: Sequence[str], offset: int) -> list[Piece]:
    """As many as fit in a message, the first from `offset` on."""
    pieces, room = [], _MESSAGE_BYTES
    for name in names:
        with blobs.path(name).open("rb") as file:
            file.seek(offset)
            data = file.read(room)
            pieces.append((data, not file.read(1)))
        offset, room = 0, room - len(data)
        if not room:
            break
    return pieces


def pull(names: Iterable[str], into: BlobStore, read: Read) -> None:
    lacking = deque(name for name in dict.fromkeys(names) if name not in into)
    if not lacking:
        return
    into.root.mkdir(parents=True, exist_ok=True)
    with tempfile.SpooledTemporaryFile(_MESSAGE_BYTES, dir=str(into.root)) as draft:
        while lacking:
            asked = [lacking[index] for index in range(min(len(lacking), _MESSAGE_NAMES))]
            for data, is_last in read(asked, draft.tell()):
                draft.write(data)
                if is_last:
                    draft.seek(0)
                    if into.put_stream(draft) != (name := lacking.popleft()):  # type: ignore[arg-type]
                        raise CheckFailed(f"The content {name} changed on its way between driver and worker.")
                    draft.seek(0)
                    draft.truncate()


def pull_outcome(outcome: TrialOutcome, into: BlobStore, read: Read) -> None:
    pull([*outcome.change_sets(), *outcome.files.values()], into, read)
    pull((blob for changes in outcome.change_sets() for blob in referenced_blobs(changes, into)), into, read)
