"""A policy, loaded from a file or a mapping, validated and compiled."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from handrail.actor import Actor
from handrail.errors import PolicyError
from handrail.exact_json import encode_canonical
from handrail.masking import Mask
from handrail.policy.actions import Action
from handrail.policy.credentials import find_credentials
from handrail.policy.errors import PolicyValidationError, prefix_error_path
from handrail.policy.http import check_service
from handrail.policy.limits import parse_rate_limits
from handrail.policy.loader import Document, copy_as_json, substitute_variables
from handrail.policy.mcp import ToolRoute, validate_mcp_service
from handrail.policy.names import ESCALATE, RUN_PYTHON, STATUS_TOOL
from handrail.policy.run_python import build_cell_declaration
from handrail.policy.spec import ActionSpec, McpServiceSpec, PolicySpec, ServiceSpec, validate_spec
from handrail.policy.warnings import list_warnings

PolicySource = str | os.PathLike[str] | Mapping[str, Any]

_ESCALATE_DECLARATION = {
    "description": (
        "Hand this conversation to a person. Use it when the user asks for one, or when you "
        "can't help within your actions."
    ),
    "parameters": {"reason": {"type": "string", "required": True, "maxLength": 2000}},
    "effect": "write",
    "requires_approval": False,
    "repeatable": True,
    "rate_limit": "20/hour per actor",
}
_SHORTHAND_KEYS = {"description", "parameters", "requires_approval", "rate_limit"}


class Policy:
    """The policy in `source`, a file path or a mapping. Raises PolicyError if it is invalid."""

    def __init__(self, source: PolicySource) -> None:
        self._document = _load_document(source)
        self.directory = self._document.directory
        self.actions: dict[str, Action] = {}
        self.declared_in_code: set[str] = set()
        self.services: dict[str, ServiceSpec] = {}
        self.mcp_services: dict[str, McpServiceSpec] = {}
        # The arguments of the `Sandbox` that runs cells, if `run_python` is enabled.
        self.sandbox: dict[str, Any] | None = None
        with self.locate_errors():
            content = copy_as_json(self._document.content)
            if content is None:
                raise PolicyValidationError(
                    "The policy is empty. `handrail init` writes one to start from."
                )
            self.hash = hashlib.sha256(encode_canonical(content)).hexdigest()
            is_action_mapping = _is_action_mapping(content)
            if is_action_mapping:
                content = {"actions": content}
            variables: set[str] = set()
            spec = validate_spec(PolicySpec, substitute_variables(content, variables))
            self.agent = spec.agent
            self.mcp = spec.mcp
            self._load_services(spec.services)
            self.metrics = spec.metrics
            # The consumers of these two validate them, under `locate_errors`.
            self.tests = spec.tests
            self.server = spec.server
            credentials = find_credentials(spec, self.services | self.mcp_services, variables)
            self.mask = Mask(credentials, "[credential]")
            self.actor_limits = parse_rate_limits(spec.rate_limit)
            if not all(limit.per_actor for limit in self.actor_limits):
                raise PolicyValidationError(
                    "This limit applies to each actor separately. Add `per actor`.", "rate_limit"
                )
            self._compile_actions(spec.actions, is_action_mapping)

    @contextmanager
    def locate_errors(self, *path: str) -> Iterator[None]:
        """Convert a PolicyValidationError under `path` to a PolicyError with file and line."""
        try:
            with prefix_error_path(*path):
                yield
        except PolicyValidationError as error:
            raise self._document.build_error(error) from None

    def declare_action(self, name: str, declaration: Mapping[str, Any]) -> Action:
        """Add and return the action `name`. Raises PolicyError if `declaration` is invalid."""
        try:
            if name == RUN_PYTHON:
                raise PolicyValidationError(
                    "This action is built in. Declare it in the policy, or rename it."
                )
            content = copy_as_json(declaration)
            action = self._compile_action(name, validate_spec(ActionSpec, content))
            action.check_facts(self.actions)
        except PolicyValidationError as error:
            raise Document(declaration, f"The action {name}").build_error(error) from None
        self.actions = {**self.actions, name: action}
        self.declared_in_code.add(name)
        self.hash = hashlib.sha256(encode_canonical([self.hash, name, content])).hexdigest()
        return action

    def list_permitted_actions(self, actor: Actor) -> list[Action]:
        """Return the actions that the roles of `actor` permit."""
        return [action for action in self.actions.values() if actor.is_permitted(action.spec.roles)]

    def is_read(self, name: str) -> bool:
        """Whether `name` is a declared action with `effect: read`."""
        action = self.actions.get(name)
        return action is not None and action.effect == "read"

    def list_approver_roles(self) -> list[str]:
        """Return the sorted roles that can approve any action."""
        return sorted({role for action in self.actions.values() for role in action.spec.approvers})

    def warnings(self) -> list[str]:
        """Return a message for each setting that is valid but probably wrong."""
        return list_warnings(self.actions)

    def _load_services(self, declared: dict[str, Any]) -> None:
        for name, declaration in declared.items():
            with prefix_error_path("services", name):
                if isinstance(declaration, dict) and "mcp" in declaration:
                    self.mcp_services[name] = validate_mcp_service(declaration)
                else:
                    self.services[name] = validate_spec(ServiceSpec, declaration)
                    check_service(self.services[name])

    def _compile_action(self, name: str, spec: ActionSpec) -> Action:
        if name == STATUS_TOOL:
            raise PolicyValidationError("This name is reserved for an MCP tool. Choose another.")
        action = Action(name, spec, self.services)
        if spec.mcp:
            with prefix_error_path("mcp"):
                action.route = ToolRoute(spec.mcp, self.mcp_services)
        return action

    def _compile_actions(self, declared: dict[str, Any], is_action_mapping: bool) -> None:
        # In a shorthand policy, an action with no `effect` and no approval is repeatable, since it
        # may be a read. Adding `effect` to one action must not change that for the others.
        is_shorthand = is_action_mapping or all(
            isinstance(declaration, dict) and declaration.keys() <= {*_SHORTHAND_KEYS, "effect"}
            for declaration in declared.values()
        )
        for name, declaration in declared.items():
            with prefix_error_path("actions", name):
                if name == ESCALATE:
                    raise PolicyValidationError(
                        "This action is built in. Remove it, or choose another name."
                    )
                if name == RUN_PYTHON:
                    declaration, self.sandbox = build_cell_declaration(declaration, self.directory)
                spec = validate_spec(ActionSpec, declaration)
                is_approval_disabled = spec.requires_approval is False
                if is_shorthand and is_approval_disabled and declaration.keys() <= _SHORTHAND_KEYS:
                    spec = spec.model_copy(update={"repeatable": True})
                self.actions[name] = self._compile_action(name, spec)
        for name, action in self.actions.items():
            with prefix_error_path("actions", name):
                action.check_facts(self.actions)
        escalate_spec = validate_spec(ActionSpec, _ESCALATE_DECLARATION)
        self.actions[ESCALATE] = Action(ESCALATE, escalate_spec, {})


def _load_document(source: PolicySource) -> Document:
    if isinstance(source, Mapping):
        return Document(source)
    from handrail.policy.yaml_file import read_yaml

    path = Path(source)
    if not path.exists():
        raise PolicyError(f"There is no policy at {path}. `handrail init` writes one.")
    return read_yaml(path)


def _is_action_mapping(content: Any) -> bool:
    return (
        isinstance(content, dict)
        and not content.keys() & {"actions", "agent", "services", "metrics", "server"}
        and any(isinstance(d, dict) and d.keys() & _SHORTHAND_KEYS for d in content.values())
    )
