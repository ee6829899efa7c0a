"""The base of every value that is frozen, ledgered or sent to a worker."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, StringConstraints

from fairtrial.core.hashing import digest_json

Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Command = str | tuple[str, ...]


class Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    def to_json(self) -> dict[str, Any]:
        """As JSON data. Defaults are left out, so that a new field changes no earlier fingerprint."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def fingerprint(self) -> str:
        return digest_json(self.to_json())

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class StoredFinding(Value):
    """A named warning on a result."""

    code: str
    message: str
