from pathlib import Path

from .output import Output
from .util import digest, encode, read_table, remove, walk, write


def publish(root: Path, dest: Path) -> None:
    public = Output(root).folder
    ledger_path = root / ".quire" / "published.json"
    ledger = read_table(ledger_path)
    live: dict[str, str] = ledger.get(str(dest), {})
    current = {path: digest((public / path).read_bytes()) for path in walk(public)}
    for path in sorted(live.keys() - current.keys()):
        remove(dest, path)
        print(f"removed {path}")
    # Pages go last, so that none is live before the files that it refers to.
    for path in sorted(current, key=lambda path: ".html" in path):
        if live.get(path) != current[path] or not (dest / path).is_file():
            write(dest / path, (public / path).read_bytes())
            print(f"sent {path}")
    write(ledger_path, encode(ledger | {str(dest): current}))
