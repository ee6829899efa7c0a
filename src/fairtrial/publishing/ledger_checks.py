"""Reads a ledger to its end whatever is wrong with it, where `Ledger` stops at the first damage."""

import json
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.hashing import digest_json
from fairtrial.publishing.verification import Verification
from fairtrial.record.entries import ENTRY_TYPES
from fairtrial.record.ledger import (
    MERGE_CONFLICT_MARKER,
    MERGE_CONFLICT_MESSAGE,
    READABLE_FORMATS,
    LedgerLine,
    is_partly_written,
)

_MAX_DAMAGED_LINES = 1000


class HashChain(NamedTuple):
    lines: list[LedgerLine]
    hashes: list[str]  # of each line, as computed
    vouched: int = 0  # how many lines ledger.head names


def check_hash_chain(folder: Path, audit: Verification) -> HashChain | None:
    """Return None for a merge conflict, after which every other check would only report its effects."""
    chain, previous = HashChain([], []), "0" * 64
    words = (read_untrusted_file(folder / "ledger.head", 200) or b"").decode("latin-1").split()
    promised = int(words[0]) if len(words) == 2 and words[0].isascii() and words[0].isdigit() else 0
    with (folder / "ledger.jsonl").open("rb") as file:
        while raw := file.readline(limits.LEDGER_LINE_BYTES):
            if raw.startswith(MERGE_CONFLICT_MARKER):
                audit.add_problem(f"ledger.jsonl, line {len(chain.hashes) + 1} {MERGE_CONFLICT_MESSAGE}")
                return None
            if len(raw) == limits.LEDGER_LINE_BYTES or len(chain.hashes) - len(chain.lines) > _MAX_DAMAGED_LINES:
                audit.add_problem(f"ledger.jsonl is not a ledger from line {len(chain.hashes) + 1} on.")
                break
            if len(chain.hashes) >= promised and is_partly_written(raw, file):
                audit.add_note("The ledger's last line is torn, as a crash leaves it. It does not count.")
                break
            previous = _check_line(chain, raw, previous, audit)
    length = len(chain.hashes)
    if length < promised:
        audit.add_problem(f"ledger.jsonl has {length} lines, but ledger.head says {promised}: lines were removed.")
    elif promised and chain.hashes[promised - 1] != words[1]:
        audit.add_problem(f"ledger.jsonl, line {promised} is not the line that ledger.head names.")
    elif length > 1 and not (folder / "ledger.head").exists():
        audit.add_problem("ledger.head is missing, so lines may have been removed from the end of ledger.jsonl.")
    elif promised < length:
        audit.add_note(f"ledger.head vouches for {promised} of the {length} lines, as a crash can leave it.")
    audit.checked["ledger lines"], audit.head = length, chain.hashes[-1] if length else None
    return chain._replace(vouched=promised)


def _check_line(chain: HashChain, raw: bytes, previous: str, audit: Verification) -> str:
    """Returns the hash that the next line should name."""
    number = len(chain.hashes) + 1
    where = f"ledger.jsonl, line {number}"
    try:
        fields = json.loads(raw)
        claimed = str(fields.pop("hash"))
        found, kind, data = digest_json(fields), str(fields["kind"]), fields["data"]
        follows, time, version = fields["prev"] == previous, str(fields["time"]), fields["format"]
        where += f" ({kind[:40]}" + (f" of {str(data['trial'])[:200]})" if "trial" in data else ")")
        misnumbered = fields["n"] != number
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        audit.add_problem(f"{where} is not a ledger entry.")
        chain.hashes.append("")
        return ""
    chain.hashes.append(found)
    if claimed != found:
        audit.add_problem(f"{where} was changed: it no longer has its own hash.")
    # One removed line misnumbers all that follow, and is one problem.
    if not follows or (misnumbered and not audit.problems):
        audit.add_problem(f"{where} does not follow the line before it: a line was removed, moved or rewritten.")
    try:
        if version in READABLE_FORMATS:
            chain.lines.append(LedgerLine(number, time, ENTRY_TYPES[kind].model_validate(data)))
            return claimed
    except (KeyError, ValidationError):
        pass
    audit.add_problem(f"{where} is not an entry that this fairtrial knows. It is damaged, or needs a newer fairtrial.")
    return claimed
