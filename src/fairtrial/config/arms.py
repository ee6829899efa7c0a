"""Works out which seats each phase may use."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from fairtrial.config.names import check_name
from fairtrial.config.names__1_variables import referenced_variables
from fairtrial.config.schema import SeatKeys
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.model.experiment import Seat

_SECRET_HEADERS = ("authorization", "proxy-authorization", "x-api-key", "api-key", "x-goog-api-key", "cookie")


class SeatResolver:
    """An arm's own `base_url` and an agent's usual login make seats too, so there is one path to a model."""

    def __init__(self, declared: Mapping[str, SeatKeys]) -> None:
        self._declared = {name: _resolve_seat(name, keys) for name, keys in declared.items()}
        self.seats: dict[str, Seat] = {}

    def resolve_phase_seats(self, keys: dict[str, Any], where: str) -> tuple[str, ...]:
        base_url, variable, agent = keys.get("base_url"), keys.get("api_key_env"), keys.get("agent")
        if names := keys.get("seats"):
            if base_url or variable:
                raise BadInput(f"{where} has both seats and base_url or api_key_env. Put those in the seat.")
            return tuple(self._use_declared_seat(name, bool(agent), where) for name in sorted(set(names)))
        if variable and not (base_url or agent):
            raise BadInput(f"{where} has api_key_env but no base_url. Add the endpoint's address.")
        if not (base_url or agent):
            return ()
        seat = Seat(base_url=base_url and check_base_url(base_url, where), api_key_env=variable)
        name = variable or (urlsplit(base_url).netloc if base_url else str(agent))
        if name in self._declared or self.seats.get(name, seat) != seat:
            name = f"{name}-{seat.fingerprint()[:6]}"
        self.seats[name] = seat
        return (name,)

    def _use_declared_seat(self, name: str, has_agent: bool, where: str) -> str:
        if name not in self._declared:
            raise BadInput(
                f"{where} has the seat '{name}', but no [seats.{name}]. {suggest_spelling(name, self._declared)}"
            )
        if not (has_agent or self._declared[name].base_url):
            raise BadInput(
                f"{where} runs a command on the seat '{name}', which has no base_url. "
                "Add one or, if the command needs no model, give it seats = []."
            )
        self.seats[name] = self._declared[name]
        return name


def _resolve_seat(name: str, keys: SeatKeys) -> Seat:
    where = f"experiment.toml: seats.{check_name(name, 'experiment.toml: seats')}"
    if len(given := [key for key in ("api_key_env", "token_env", "key_command") if getattr(keys, key)]) > 1:
        raise BadInput(f"{where} has both {given[0]} and {given[1]}. Keep one.")
    for header, value in keys.headers.items():
        if not (f"{header}{value}".isprintable() and header.isascii()):
            raise BadInput(f"{where}.headers: {header!a} has a character that a header cannot hold. Remove it.")
        if header.lower() in _SECRET_HEADERS and not referenced_variables({header: value}):
            raise BadInput(f'{where}.headers.{header} would be published in the record. Write it as "${{NAME}}".')
    return Seat(**keys.model_dump() | {"base_url": keys.base_url and check_base_url(keys.base_url, where)})


def check_base_url(url: str, where: str) -> str:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url
    except ValueError:
        sound = False
    if not sound:
        raise BadInput(f'{where}: base_url must be an address such as "http://localhost:11434/v1".')
    only_a_version = re.fullmatch(r"(api-version=[\w.-]{1,30})?", parts.query)  # Azure's deployments need one
    if parts.username or parts.password or parts.fragment or not only_a_version:
        raise BadInput(
            f"{where}: base_url holds a login or a query, which would be published in the record. "
            "Remove it, and name the key's variable in api_key_env."
        )
    return url.rstrip("/")
