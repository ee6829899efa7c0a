import json
import os
from dataclasses import asdict

from .model import Booking, Edit, Office, Room


def load(path: str) -> Office:
    if not os.path.exists(path):
        return Office()
    with open(path, encoding="utf-8") as file:
        data = json.load(file)
    office = Office({name: Room(**room) for name, room in data["rooms"].items()}, holidays=data["holidays"])
    for name, raw in data["bookings"].items():
        raw["edits"] = {slot: Edit(**edit) for slot, edit in raw["edits"].items()}
        office.bookings[name] = Booking(**raw)
    return office


def save(path: str, office: Office) -> None:
    with open(path + ".new", "w", encoding="utf-8") as file:
        file.write(json.dumps(asdict(office)))
    os.replace(path + ".new", path)
