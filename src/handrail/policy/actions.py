"""An action, compiled from its declaration."""

import keyword
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from handrail.exact_json import encode_canonical
from handrail.policy.errors import (
    PolicyValidationError,
    check_choice,
    prefix_error_path,
    suggest_name,
)
from handrail.policy.expressions import evaluator
from handrail.policy.expressions.evaluator import Expression, Scope, ValueSchema, find_paths_under
from handrail.policy.expressions.field_paths import FieldPath, overlaps_any
from handrail.policy.http import HttpRoute, Route, Template
from handrail.policy.identity import ArgumentClassifier, is_named_as_id
from handrail.policy.limits import Limit, parse_limit, parse_rate_limits
from handrail.policy.names import ACTION_NAME, RUN_PYTHON
from handrail.policy.origins import TrustedFields
from handrail.policy.parameters import Parameters
from handrail.policy.schemas import Origin, walk_subschemas
from handrail.policy.spec import ActionSpec, FactSpec, ServiceSpec

# A cell changes only its own sandbox. It is ordered like a write, and is never `unknown`.
Effect = Literal["read", "write", "cell"]
# Parameters that explain a call and don't identify it. A model rewords them when it retries.
_FREE_TEXT_NAMES = frozenset(
    {"reason", "note", "notes", "comment", "memo", "explanation", "justification"}
)


@dataclass(frozen=True)
class Fact:
    """The fact `name`: the result of the read `action`, called with `arguments`."""

    name: str
    action: str
    arguments: Template
    # Equal for two facts that are fetched in the same way, in any policy.
    fetch_key: str
    # The call's arguments that select this fact.
    argument_names: frozenset[str]
    # The call's arguments that it is fetched with, or None if it reads `args` as a whole.
    input_names: frozenset[str] | None

    def find_inputs(self, names: Iterable[str]) -> list[str]:
        """Return those of the call's argument `names` that this fact is fetched with."""
        return [name for name in names if self.input_names is None or name in self.input_names]


@dataclass(frozen=True)
class Rule:
    """A condition that a call must satisfy, and the `message` of its denial."""

    require: Expression
    message: str


@dataclass(frozen=True)
class Cap:
    """A `limit` on the total of the expression `sum` over calls."""

    sum: Expression
    limit: Limit


@dataclass(frozen=True)
class OutcomeConditions:
    """The compiled `outcome` key. At least one of the two is set."""

    done_if: Expression | None
    failed_if: Expression | None


class Action:
    """The action `name`, compiled from `spec` against the policy's HTTP `services`.

    Raises PolicyValidationError if `spec` is invalid.
    """

    def __init__(self, name: str, spec: ActionSpec, services: Mapping[str, ServiceSpec]) -> None:
        if not ACTION_NAME.fullmatch(name):
            raise PolicyValidationError("An action's name is 1 to 64 letters, digits, `_` or `-`.")
        self.name = name
        self.spec = spec
        self.effect: Effect = "cell" if name == RUN_PYTHON else spec.effect or "write"
        self.is_write = self.effect == "write"
        with prefix_error_path("parameters"):
            self.parameters = Parameters(spec.parameters)
        self.remark_names = _FREE_TEXT_NAMES.intersection(self.parameters.names)
        scope: dict[str, ValueSchema] = {**evaluator.BASE_SCOPE, "args": self.parameters.schema}
        self.facts: dict[str, Fact] = {}
        for fact_name, fact in spec.facts.items():
            with prefix_error_path("facts", fact_name):
                self.facts[fact_name] = _compile_fact(fact_name, fact, scope)
            scope[fact_name] = {}
        condition_scope = {**scope, "conversation": evaluator.CONVERSATION_SCHEMA}
        rules = self._compile_rules({**condition_scope, "result": {}})
        self.rules = [rule for rule in rules if "result" not in rule.require.names]
        self.result_rules = [rule for rule in rules if "result" in rule.require.names]
        approval = self.is_write if spec.requires_approval is None else spec.requires_approval
        with prefix_error_path("requires_approval"):
            self.requires_approval = _compile_condition(approval, condition_scope)
        with prefix_error_path("confirm"):
            self.confirm = _compile_condition(spec.confirm, condition_scope)
        conditions = (*(rule.require for rule in rules), self.requires_approval, self.confirm)
        self.conditions = [item for item in conditions if isinstance(item, Expression)]
        self.reads_conversation = any("conversation" in item.names for item in self.conditions)
        with prefix_error_path("trusted"):
            self.trusted = TrustedFields(spec.trusted)
        # The origin that an argument needs because a fact's read needs it. Set by `check_facts`.
        self.inherited_origins: dict[str, Origin] = {}
        self.has_marked_origins = self.parameters.has_origin
        self.uses_origins = self.parameters.has_origin or bool(spec.trusted)
        self.rate_limits = parse_rate_limits(spec.rate_limit)
        self.caps = self._compile_caps(scope)
        with prefix_error_path("http"):
            self.route: Route | None = HttpRoute(spec.http, services, scope) if spec.http else None
        with prefix_error_path("outcome"):
            self.outcome = self._compile_outcome({**scope, "result": {}})
        # The expressions that decide whether a call may run.
        self._checks = [*self.conditions, *(cap.sum for cap in self.caps)]
        self._fact_inputs = [e for fact in self.facts.values() for e in fact.arguments.expressions]
        self._check_key_combinations()
        self._check_role_names()
        self._check_arguments_are_sent()

    @cached_property
    def classifier(self) -> ArgumentClassifier:
        """The classifier that assigns a role to each argument of a call."""
        placeholders = self.route.placeholders if self.route else []
        actor_paths = find_paths_under("actor", placeholders)
        url_attributes = {p[1] for p in actor_paths if len(p) > 1 and p[0] == "attributes"}
        return ArgumentClassifier(
            self.name,
            self.parameters,
            checked_paths=find_paths_under("args", self._checks),
            url_paths=find_paths_under("args", placeholders),
            url_attributes=sorted(url_attributes),
            fact_paths=find_paths_under("args", self._fact_inputs) if self.facts else None,
        )

    @cached_property
    def may_omit_arguments(self) -> bool:
        """Whether `list_unsent_arguments` can list anything."""
        parameters, route = self.parameters, self.route
        if parameters.unsent_paths or route is None:
            return bool(parameters.unsent_paths)
        is_closed = parameters.schema.get("additionalProperties") is False
        uses_part = any(len(path) > 1 for path in find_paths_under("args", route.expressions))
        sends_all_arguments = all(route.sends_argument((name,)) for name in parameters.names)
        return (
            uses_part
            or not (is_closed and sends_all_arguments)
            or "patternProperties" in parameters.schema
        )

    @cached_property
    def access_rules(self) -> list[Rule]:
        """The rules that restrict whose data a read returns. They also apply to it as a fact."""
        selectors = {"args", *self.facts}
        argument_rules = [
            rule
            for rule in self.rules
            if "actor" in rule.require.names and rule.require.names & selectors
        ]
        return argument_rules + self.result_rules

    def find_read_paths(self, name: str) -> frozenset[FieldPath]:
        """The paths under the fact `name` that any expression of the action reads."""
        request_fields = self.route.expressions if self.route else []
        return find_paths_under(name, [*self._checks, *request_fields, *self._fact_inputs])

    def list_unsent_arguments(self, args: dict[str, Any]) -> list[str]:
        """The dotted path of each value in `args` that does not reach the service or function."""
        return list(dict.fromkeys(map(".".join, self._walk_unsent(args, ()))))

    def _walk_unsent(self, value: Any, path: FieldPath) -> Iterator[FieldPath]:
        if path and (path in self.parameters.unsent_paths or not self._uses_argument(path)):
            yield path
        elif isinstance(value, list):
            for item in value:
                yield from self._walk_unsent(item, path)
        elif isinstance(value, dict):
            for name, item in value.items():
                yield from self._walk_unsent(item, (*path, name))

    def _uses_argument(self, path: FieldPath) -> bool:
        """Whether the request is built from an argument, or from a fact that it selects."""
        if self.route is None or self.route.sends_argument(path):
            return True
        types = [schema.get("type") for schema in self.parameters.expand_parameter(path[0])]
        if ("number" in types or "integer" in types) and not is_named_as_id(path):
            # An amount may select a fact, such as a quote, and the request still lack it.
            return False
        used_names = set(self.route.names)
        for name, fact in reversed(self.facts.items()):
            if name in used_names:
                if overlaps_any(path, fact.arguments.find_argument_paths()):
                    return True
                used_names.update(*(item.names for item in fact.arguments.expressions))
        return False

    def summarize(self) -> dict[str, Any]:
        """Return the action's main settings as JSON, for display."""
        spec, approval = self.spec, self.requires_approval
        http = spec.http and f"{spec.http.method} {spec.http.service} {spec.http.path}"
        mcp = spec.mcp and f"MCP {spec.mcp.service} {spec.mcp.tool}"
        builtin = "the sandbox" if self.effect == "cell" else None
        return {
            "name": self.name,
            "effect": self.effect,
            "roles": spec.roles,
            "requires_approval": approval if isinstance(approval, bool) else approval.text,
            "origins": {
                name: schema["origin"]
                for name, schema in self.parameters.schema["properties"].items()
                if isinstance(schema, dict) and "origin" in schema
            },
            "executor": http or mcp or spec.python or builtin or "a function given to @gate.action",
        }

    def _compile_rules(self, scope: Scope) -> list[Rule]:
        rules = []
        for index, rule in enumerate(self.spec.rules):
            with prefix_error_path("rules", index, "require"):
                require = Expression(rule.require, scope, is_condition=True)
                if "result" in require.names and self.is_write:
                    raise PolicyValidationError(
                        "A rule on `result` can't undo a write. If this action only reads, "
                        "add `effect: read`. Otherwise fetch a fact first, and test that."
                    )
            rules.append(Rule(require, rule.message or f"The policy requires: {require.text}"))
        return rules

    def _compile_caps(self, scope: Scope) -> list[Cap]:
        caps = []
        for index, cap in enumerate(self.spec.caps):
            with prefix_error_path("caps", index, "sum"):
                amount = Expression(cap.sum, scope)
            with prefix_error_path("caps", index, "limit"):
                caps.append(Cap(amount, parse_limit(cap.limit)))
        return caps

    def _compile_outcome(self, scope: Scope) -> OutcomeConditions | None:
        if self.spec.outcome is None:
            return None
        conditions = {}
        for key, text in self.spec.outcome.model_dump().items():
            with prefix_error_path(key):
                conditions[key] = text and Expression(text, scope, is_condition=True)
        if not any(conditions.values()):
            raise PolicyValidationError("`outcome` needs `done_if`, `failed_if` or both.")
        return OutcomeConditions(**conditions)

    def _check_role_names(self) -> None:
        """Reject expressions in role lists, which would load as roles that no actor has."""
        scope_names = "|".join(["args", "conversation", "now", "result", *self.facts])
        expression = re.compile(
            rf"(?<![\w.:/-])(?:(?:{scope_names})[.\[]|(?:actor|approver)\.(?:id|roles|attributes)\b)"
            r"""|[<>"{}\[\]]|[=!]=|(?<!\w)'| or | if .* else """
        )
        for key in ("roles", "approvers"):
            for name in getattr(self.spec, key):
                if expression.search(name):
                    raise PolicyValidationError(
                        f"`{name}` is an expression, and `{key}` takes only a list of role names. "
                        "Put a condition under `rules` or `requires_approval`.",
                        key,
                    )

    def _check_arguments_are_sent(self) -> None:
        """Reject a checked argument that is not sent: the service would use its own default."""
        for expression in self._checks:
            for path in sorted(find_paths_under("args", [expression])):
                if path and not (self.parameters.is_unsent(path) or self._uses_argument(path)):
                    raise PolicyValidationError(
                        f"`{expression.text}` checks `args.{'.'.join(path)}`, but the request "
                        "doesn't send it. Add it to the request, or give the parameter "
                        "`send: false`.",
                        "http",
                    )
        for path in sorted(find_paths_under("args", self.route.expressions if self.route else ())):
            if self.parameters.is_unsent(path):
                raise PolicyValidationError(
                    f"The request uses `args.{'.'.join(path)}`, which has `send: false`. "
                    "Remove one of the two.",
                    "http",
                )

    def _check_key_combinations(self) -> None:
        spec = self.spec
        has_timeout = "timeout" in spec.model_fields_set
        if has_timeout and self.effect == "cell":
            raise PolicyValidationError("A cell's timeout goes under `sandbox`.", "timeout")
        if has_timeout and (spec.http or spec.mcp):
            raise PolicyValidationError(
                "This is for a function. Set `timeout` on the service.", "timeout"
            )
        executors = [key for key in ("http", "mcp", "python") if getattr(spec, key)]
        if len(executors) > 1:
            message = f"An action has `{executors[0]}` or `{executors[1]}`. Remove one."
            raise PolicyValidationError(message, executors[1])
        for name in spec.identity:
            check_choice(name, self.parameters.names, f"`{name}` is not a parameter.", "identity")

    def check_facts(self, actions: Mapping[str, "Action"]) -> None:
        """Validate the facts against `actions`, and inherit the origins that their reads need.

        Raises PolicyValidationError if a fact's read is missing or unsuitable.
        """
        for name, fact in self.spec.facts.items():
            with prefix_error_path("facts", name, "action"):
                if (source := actions.get(fact.action)) is None:
                    reads = [other.name for other in actions.values() if other.effect == "read"]
                    hint = suggest_name(fact.action, reads)
                    raise PolicyValidationError(f"There is no action `{fact.action}`. {hint}")
                _check_fact_source(fact, source)
            with prefix_error_path("facts", name, "with"):
                _check_fact_arguments(fact, source)
            for rule in () if fact.skip_rules else source.access_rules:
                self.reads_conversation |= "conversation" in rule.require.names
            self._inherit_origins(self.facts[name], source)

    def _inherit_origins(self, fact: Fact, source: "Action") -> None:
        for key in self.spec.facts[fact.name].arguments:
            schemas = source.parameters.expand_parameter(key)
            origins = {inner.get("origin") for item in schemas for inner in walk_subschemas(item)}
            paths = fact.arguments.find_argument_paths(key)
            for name in self.parameters.names if origins & {"user", "trusted"} else ():
                if overlaps_any((name,), paths):
                    is_strict = "user" in (*origins, self.inherited_origins.get(name))
                    self.inherited_origins[name] = "user" if is_strict else "trusted"
                    self.has_marked_origins = True


def _compile_fact(name: str, spec: FactSpec, scope: Scope) -> Fact:
    reserved = {*scope, "conversation", "result", "true", "false", "null"}
    if not name.isidentifier() or keyword.iskeyword(name) or name in reserved:
        raise PolicyValidationError(
            f"`{name}` can't name a fact. Use an identifier, such as `order`."
        )
    with prefix_error_path("with"):
        template = Template(spec.arguments, scope)
    fetch_key = f"{spec.action} {encode_canonical(spec.arguments).decode()}"
    argument_names = frozenset(key for item in template.expressions for key in item.arguments)
    paths = template.find_argument_paths()
    input_names = None if () in paths else frozenset(path[0] for path in paths)
    return Fact(name, spec.action, template, fetch_key, argument_names, input_names)


def _compile_condition(value: bool | str, scope: Scope) -> bool | Expression:
    if isinstance(value, bool):
        return value
    return Expression(value, scope, is_condition=True, allows_when_true=False)


def _check_fact_source(fact: FactSpec, source: Action) -> None:
    if source.effect != "read":
        raise PolicyValidationError(
            f"A fact must come from a read, and `{source.name}` is a {source.effect}. "
            "If it only reads, add `effect: read` to it."
        )
    if source.route and source.route.names & source.facts.keys():
        raise PolicyValidationError(
            f"`{source.name}` builds its request from facts of its own, so it can't "
            "be the source of one."
        )
    for rule in () if fact.skip_rules else source.access_rules:
        if rule.require.names & source.facts.keys():
            raise PolicyValidationError(
                f"The rule `{rule.require.text}` of `{source.name}` needs that read's "
                "own facts, so it can't be applied to this fact. Repeat it under this "
                "action's `rules`, and give the fact `skip_rules: true`."
            )


def _check_fact_arguments(fact: FactSpec, source: Action) -> None:
    names, schema = source.parameters.names, source.parameters.schema
    if schema.get("additionalProperties") is False:
        for name in fact.arguments:
            check_choice(name, names, f"`{source.name}` has no parameter `{name}`.", name)
    for name in schema.get("required", ()):
        if name not in fact.arguments:
            raise PolicyValidationError(f"`{source.name}` needs `{name}`. Add it under `with`.")
