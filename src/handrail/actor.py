"""The identity on whose behalf a call is made or decided."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from handrail.errors import HandrailError
from handrail.exact_json import encode, encode_canonical, normalize_json

MAX_ID_LENGTH = 256
# Bounded because the actor is stored with every call and audit entry.
MAX_ROLES = 100
MAX_ATTRIBUTE_BYTES = 64 * 1024
# The attribute that names the back end through which an actor came.
VIA = "via"


def validate_id(value: object, label: str) -> str:
    """Return `value` if it is a valid id. Raises HandrailError, naming `label`, otherwise."""
    if not (isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH and value.isprintable()):
        raise HandrailError(
            f"{label} must be a string of 1 to {MAX_ID_LENGTH} printable characters."
        )
    return value


def get_via(actor: Mapping[str, Any] | None) -> Any:
    """Return the `via` attribute of the serialized `actor`, or None."""
    return ((actor or {}).get("attributes") or {}).get(VIA)


def is_same_actor(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether the serialized actors `first` and `second` have equal ids, roles and attributes."""

    def encode_actor(actor: Mapping[str, Any]) -> bytes:
        # Compared as JSON, since `1 == True` in Python.
        return encode_canonical([actor["id"], sorted(set(actor["roles"])), actor["attributes"]])

    return encode_actor(first) == encode_actor(second)


@dataclass(frozen=True, init=False)
class Actor:
    """An `id` with `roles` and JSON `attributes`. The caller must authenticate it.

    Raises HandrailError if a value is invalid or too large.
    """

    id: str
    roles: tuple[str, ...]
    attributes: Mapping[str, Any] = field(hash=False)

    def __init__(
        self, id: str, roles: Iterable[str] = (), attributes: Mapping[str, Any] | None = None
    ) -> None:
        names = [roles] if isinstance(roles, str) else roles
        object.__setattr__(self, "id", validate_id(id, "An actor's id"))
        object.__setattr__(self, "roles", tuple(validate_id(name, "A role") for name in names))
        try:
            object.__setattr__(self, "attributes", normalize_json(dict(attributes or {})))
        except ValueError as error:
            raise HandrailError(f"An actor's attributes must be JSON: {error}.") from None
        if len(self.roles) > MAX_ROLES or len(encode(self.attributes)) > MAX_ATTRIBUTE_BYTES:
            raise HandrailError(
                f"An actor can have at most {MAX_ROLES} roles, "
                f"and {MAX_ATTRIBUTE_BYTES:,} bytes of attributes."
            )

    @classmethod
    def parse(cls, text: str, attributes: Mapping[str, Any] | None = None) -> "Actor":
        """Build an actor from `text`, which is `ID` or `ID:ROLE,ROLE`, and `attributes`."""
        name, _, roles = text.partition(":")
        return cls(name.strip(), [r.strip() for r in roles.split(",") if r.strip()], attributes)

    @property
    def via(self) -> Any:
        """The back end through which the actor came, or None."""
        return self.attributes.get(VIA)

    def has_any_role(self, roles: Iterable[str]) -> bool:
        """Whether the actor has at least one of `roles`."""
        return any(role in self.roles for role in roles)

    def is_permitted(self, required_roles: Collection[str]) -> bool:
        """Whether the actor has one of `required_roles`, or none is required."""
        return not required_roles or self.has_any_role(required_roles)

    def to_json(self) -> dict[str, Any]:
        """Return the actor as a JSON object."""
        return {"id": self.id, "roles": list(self.roles), "attributes": self.attributes}
