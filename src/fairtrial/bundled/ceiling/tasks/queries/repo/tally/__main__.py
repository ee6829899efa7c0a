import json
import sys
from pathlib import Path

from .engine import execute
from .model import Refusal


def main() -> int:
    if len(sys.argv) != 2:
        print("usage: python -m tally STORE", file=sys.stderr)
        return 2
    for line in sys.stdin:
        if line.strip():
            try:
                reply = execute(Path(sys.argv[1]), line.strip())
            except Refusal as refusal:
                reply = {"error": refusal.kind, "message": str(refusal)}
            print(json.dumps(reply), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
