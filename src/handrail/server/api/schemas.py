"""The API's request bodies and parameters. The class names are OpenAPI schema names."""

from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field, model_validator

from handrail.actor import MAX_ID_LENGTH, MAX_ROLES
from handrail.gate import MAX_MESSAGE_LENGTH, MAX_NOTE_LENGTH
from handrail.server.api.validation import describe_unknown_name

MAX_WAIT_SECONDS = 300
MAX_PAGE_SIZE = 1000

Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)]
# It has to fit in a route's path.
ConversationId = Annotated[Id, Field(pattern=r"^[^/]*[^/.][^/]*$")]
Text = Annotated[str, Field(min_length=1, max_length=MAX_MESSAGE_LENGTH)]
Note = Annotated[str, Field(max_length=MAX_NOTE_LENGTH)]
Revision = Annotated[int, Field(ge=0, description="The revision of the call that was seen.")]
Wait = Annotated[
    float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for it to end.")
]
PageSize = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)]


class Body(BaseModel):
    """A request body, with strict types and no unknown fields."""

    # A misspelt field, such as `arg` in an edit, must not be ignored.
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _validate_fields(cls, data: Any) -> Any:
        if isinstance(data, bytes):
            raise ValueError("send it with Content-Type: application/json")
        fields = cls.model_fields
        for name in data if isinstance(data, dict) else ():
            if name not in fields:
                raise ValueError(describe_unknown_name("field", name, fields))
        return data


class EndUser(Body):
    """The user that a back end acts for."""

    id: Id
    roles: Annotated[list[Id], Field(max_length=MAX_ROLES)] = []
    attributes: dict[str, Any] = {}


class ForSomeone(Body):
    """A body in which a back end may name its user as `actor`."""

    actor: EndUser | None = None


class NewCall(ForSomeone):
    """A call to `action` with `args`."""

    action: str
    args: Annotated[Any, Field(description="An object, or its JSON text.")] = None
    conversation: ConversationId | None = None
    stated_reason: str | None = None


class Approval(Body):
    """An approval of `revision`, optionally with edited `args`."""

    args: Annotated[dict[str, Any] | None, Field(description="Arguments to replace.")] = None
    revision: Revision = 0


class Confirmation(ForSomeone):
    """The requester's confirmation of `revision`."""

    revision: Revision = 0


class Rejection(ForSomeone):
    """A rejection, with a `reason` that the requester sees."""

    reason: Note = ""


class Resolution(Body):
    """The real `outcome` of an unknown call."""

    outcome: Literal["done", "failed"]
    note: Note = ""
    revision: Revision = 0


class NewMessage(ForSomeone):
    """A user's message. Omit `conversation` to start one."""

    text: Text
    conversation: ConversationId | None = None


class UsersWords(ForSomeone):
    """Text that the user wrote."""

    text: Text


class PersonsAnswer(Body):
    """A person's answer to the user of an escalated conversation."""

    text: Annotated[Note, Field(min_length=1)]


class Closing(Body):
    """The `note` with which a case is closed."""

    note: Note = ""


class Switch(Body):
    """The `action` to freeze or unfreeze."""

    action: Annotated[Id | None, Field(description="Omit it for all actions.")] = None
    reason: Note = ""


class Subject(Body):
    """The `actor` or `conversation` to erase."""

    actor: Id | None = None
    conversation: Id | None = None


class NewQuestion(Body):
    """A `question` about uploaded `files`."""

    question: str
    files: list[Id]
    options: dict[str, str | int] = {}
