"""The schema of a policy's `tests`: example calls with their expected decisions."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from handrail.actor import Actor
from handrail.errors import HandrailError
from handrail.policy.errors import PolicyValidationError, check_choice, find_closest_name
from handrail.policy.policy import Policy
from handrail.policy.spec import JsonObject, Spec, ensure_list, validate_spec

ExpectedDecision = Literal["allowed", "denied", "pending"]


class ExampleCall(Spec):
    """A call in a policy test, with stubbed facts and result."""

    call: str
    """The name of the action."""
    args: JsonObject = Field(default={})
    """The call's arguments."""
    facts: JsonObject = Field(default={})
    """The value of each fact. `null` is a fact that is not found."""
    result: Any = None
    """What a read returns, for its rules on `result`."""


class PolicyTest(ExampleCall):
    """An example call with its actor, context and expected decision."""

    name: str | None = None
    """The name shown if the test fails."""
    actor_spec: str = Field(default="someone", alias="as")
    """The actor, as `ID` or `ID:ROLE,ROLE`."""
    attributes: JsonObject = Field(default={})
    """The actor's attributes."""
    said: Annotated[list[str], BeforeValidator(ensure_list)] = Field(default=[])
    """The user's messages."""
    after: list[ExampleCall] = Field(default=[])
    """Earlier calls. They are approved if held, and count for limits, repeats and origins."""
    now: datetime | None = None
    """The time, in UTC unless it has an offset. If unset: the current time."""
    expect: Annotated[ExpectedDecision, BeforeValidator(lambda value: str(value).lower())]
    """The expected decision."""
    because: str | None = None
    """Text that the message or the deciding rule must contain. If unset, any cause passes."""

    @property
    def actor(self) -> Actor:
        """The test's actor. Raises PolicyValidationError if `as` or `attributes` is invalid."""
        try:
            return Actor.parse(self.actor_spec, self.attributes)
        except HandrailError as error:
            raise PolicyValidationError(str(error), "as") from None


def validate_test(policy: Policy, content: Any) -> PolicyTest:
    """Parse `content` as a test of `policy`. Raises PolicyValidationError if it is invalid."""
    test = validate_spec(PolicyTest, content)
    for index, earlier_call in enumerate(test.after):
        _check_call(policy, earlier_call, "after", index)
    # A test may show that an action is absent, but one with a misspelled name would always pass.
    is_misspelled = find_closest_name(test.call, policy.actions) is not None
    expects_unknown_action = test.expect == "denied" and (test.because or not is_misspelled)
    if test.call in policy.actions or not expects_unknown_action:
        _check_call(policy, test)
    return test


def _check_call(policy: Policy, example: ExampleCall, *path: str | int) -> None:
    name = example.call
    check_choice(name, policy.actions, f"There is no action `{name}`.", *path, "call")
    for fact in sorted(example.facts):
        message = f"`{name}` has no fact `{fact}`."
        check_choice(fact, policy.actions[name].facts, message, *path, "facts", fact)
