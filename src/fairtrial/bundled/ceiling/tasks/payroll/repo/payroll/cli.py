"""The command line."""

import csv
import json
import sys
from pathlib import Path

from .book import Book
from .engine import prepare
from .model import BadInput, Month

USAGE = "usage: python -m payroll BOOK (preview | run MONTH | show MONTH | bank MONTH)"


def close_through(book: Book, last: Month) -> None:
    if last < book.next_month():
        raise BadInput(f"{last} is not open")
    closed = []
    while book.next_month() <= last:
        closed.append(prepare(book))
        book.add(closed[-1])
    book.save()
    print(json.dumps([run.to_json() for run in closed], indent=1))


def print_transfers(book: Book, month: Month) -> None:
    run = book.run(month)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["employee", "cents", "reference"])
    writer.writerows([slip.employee, slip.net, f"PAY {month}"] for slip in run.payslips if slip.net)


def main(arguments: list[str]) -> int:
    try:
        match arguments:
            case [folder, "preview"]:
                print(json.dumps(prepare(Book(Path(folder))).to_json(), indent=1))
            case [folder, "run", month]:
                close_through(Book(Path(folder)), Month.parse(month))
            case [folder, "show", month]:
                print(json.dumps(Book(Path(folder)).run(Month.parse(month)).to_json(), indent=1))
            case [folder, "bank", month]:
                print_transfers(Book(Path(folder)), Month.parse(month))
            case _:
                raise BadInput(USAGE)
    except BadInput as error:
        print(f"payroll: {error}", file=sys.stderr)
        return 2
    return 0
