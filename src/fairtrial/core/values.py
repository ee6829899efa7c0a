"""The base class of the immutable values that are registered, written to the ledger or sent to a worker."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, StringConstraints

from fairtrial.core.hashing import digest_json

Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Command = str | tuple[str, ...]


class Value(BaseModel):
    """An immutable pydantic model that rejects unknown fields, and can be stored as JSON and hashed."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    def to_json(self) -> dict[str, Any]:
        """Return the value as JSON data. Defaults are left out, so that a new field changes no earlier fingerprint."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def fingerprint(self) -> str:
        """Return the SHA-256 of the value's JSON form."""
        return digest_json(self.to_json())

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the given fields changed, without validating them."""
        return self.model_copy(update=changes)


class StoredFinding(Value):
    """A warning about a result, with its code and message, in the form that the record stores."""

    code: str
    message: str
