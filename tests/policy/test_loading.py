import json
import re
from decimal import Decimal

import pytest

from handrail import PolicyError
from handrail.policy.policy import Policy

VALID_POLICY = """\
services:
  shop:
    base_url: ${TEST_SHOP_URL}
    headers: {Authorization: "Bearer ${TEST_SHOP_TOKEN}"}
actions:
  lookup:
    effect: read
    parameters:
      order_id: {type: string, required: true}
    http: {service: shop, method: GET, path: "/orders/{order_id}"}
  refund:
    description: Rückerstattung
    parameters:
      order_id: {type: string, required: true}
      amount: {type: number, maximum: 100.10}
    roles: [customer, support]
    facts:
      order: {action: lookup, with: {order_id: args.order_id}}
    rules:
      - require: args.amount <= order.total
    requires_approval: false
    rate_limit: [10/minute, 3/hour per actor]
    caps:
      - {sum: args.amount, limit: 500/day per actor}
"""


@pytest.fixture
def load_policy(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_SHOP_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("TEST_SHOP_TOKEN", "canary-token")

    def load_policy(text):
        path = tmp_path / "handrail.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Policy(path)

    return load_policy


@pytest.mark.parametrize(
    ("old", "new", "line", "hint"),
    [
        ("requires_approval:", "require_approval:", 21, "Did you mean `requires_approval`"),
        ("actions:", "action:", 5, "Did you mean `actions`"),
        ("  refund:", "  lookup:", 11, "duplicate key `lookup`, first used on line 6"),
        ("    rate_limit:", "    roles: [x]\n    rate_limit:", 22, "duplicate key `roles`"),
        ("args.amount <=", "args.amout <=", 20, "Did you mean `args.amount`"),
        ("args.amount <=", "args['amout'] <=", 20, "Did you mean `args.amount`"),
        ("order.total", "ordr.total", 20, "Did you mean `order`"),
        ("order.total", "actor.role", 20, "Did you mean `actor.roles`"),
        ("order.total", "result.total", 20, "can't undo a write"),
        ("args.amount <=", "args.amount =", 20, "not an expression"),
        ("order.total", "__import__('os')", 20, "not a function"),
        ("order.total", "2 ** args.amount", 20, "Pow"),
        ("sum: args.amount", "sum: args.amnt", 24, "Did you mean `args.amount`"),
        ("action: lookup", "action: refund", 18, "is a write"),
        ("action: lookup", "action: lokup", 18, "Did you mean `lookup`"),
        ("with: {order_id", "with: {orderid", 18, "Did you mean `order_id`"),
        (", with: {order_id: args.order_id}", "", 18, "needs `order_id`"),
        ("      order: {", "      args: {", 18, "can't name a fact"),
        ("TEST_SHOP_TOKEN", "TEST_SHOP_TOKN", 4, "TEST_SHOP_TOKN is not set. Did you mean"),
        ("Rückerstattung", "Use ${TEST_SHOP_TOKEN}", 12, "a model or the ledger would see it"),
        ("${TEST_SHOP_URL}", "shop.example", 3, "http://"),
        ("${TEST_SHOP_URL}", "http://u:${TEST_SHOP_TOKEN}@127.0.0.1", 3, "Use `headers`"),
        ('TOKEN}"', 'TOKEN}\\r\\nX: 1"', 4, "one line"),
        ("maximum", "maximun", 15, "Did you mean `maximum`"),
        ("maximum: 100.10", "maximum: lots", 15, "not valid JSON Schema"),
        ("maximum: 100.10", "maximum: .nan", 15, "NaN"),
        ("maximum: 100.10", "$ref: 'http://127.0.0.1:1/x'", 13, "not valid JSON Schema"),
        ("type: number", "type: float", 15, "Did you mean `number`"),
        ("effect: read", "effect: reed", 7, "'read' or 'write'"),
        ("effect: read", 'effect: "read "', 7, "'read' or 'write', not 'read '"),
        ("service: shop", "service: shp", 10, "Did you mean `shop`"),
        ("{order_id}", "{order}", 10, "Did you mean `args.order_id`"),
        ("method: GET, ", "", 10, "`method` is missing"),
        ("[customer, support]", "[]", 16, "empty"),
        (" [customer, support]", "", 16, "empty"),
        ("10/minute", "10/minuet", 22, "Did you mean `minute`"),
        ("10/minute", "10", 22, "10/minute"),
        ("10/minute", "1.5/minute", 22, "whole number"),
        ("3/hour per actor", "3/hour per user", 22, "per actor"),
        ("500/day", "$500/day", 24, "currency sign"),
        ("requires_approval: false", "requires_approval:", 21, "true, false or an expression"),
        ("requires_approval: false", "requires_approval: 20", 21, "true, false or an expression"),
        ("requires_approval: false", "identity: [amout]", 21, "Did you mean `amount`"),
        ("actions:", "actions:\n  run_python: {sandbox: {allow_imports: a-b}}", 6, "module"),
        ("effect: read", "effect:\u00a0read", 7, "non-breaking space"),
        ("services:", "```yaml\nservices:", 1, "Markdown fence"),
        ("actions:", "actions:\n  run_python: {sandbox: {timout: 5}}", 6, "Did you mean `timeout`"),
        ("actions:", "actions:\n  run_python: {sandbox: {files: [absent.csv]}}", 6, "not found"),
        ("actions:", "actions:\n  run_python: {sandbox: {memory_mb: 1}}", 6, "from 64"),
        ("actions:", "actions:\n  run_python: {python: 'builtins:exec'}", 6, "built in"),
        ("    effect", "\teffect", 7, "not tabs"),
        ('TOKEN}"}', "TOKEN} canary-token}", 10, "quotes"),
    ],
)
def test_load_error_has_file_line_and_hint(load_policy, old, new, line, hint):
    assert old in VALID_POLICY
    with pytest.raises(PolicyError, match=re.escape(hint)) as error:
        load_policy(VALID_POLICY.replace(old, new, 1))
    assert f"handrail.yaml, line {line}:" in str(error.value)
    assert "\n" not in str(error.value)
    assert "canary" not in str(error.value)


def summarize_policy(policy):
    action = policy.actions["refund"]
    limits = [(limit.amount, limit.seconds, limit.per_actor) for limit in action.rate_limits]
    return action.summarize(), action.spec.description, action.parameters.schema, limits


@pytest.mark.parametrize(
    "text",
    [
        VALID_POLICY.replace("\n", "\r\n"),
        VALID_POLICY.encode("utf-8-sig"),
        VALID_POLICY.encode("utf-16"),
        f"---\n# a comment\n\n{VALID_POLICY}\n...\n",
        VALID_POLICY.replace("\n", "  \n"),
        VALID_POLICY.replace("approval: false", "approval: no"),
        VALID_POLICY.replace("effect: read", "effect: Read"),
        VALID_POLICY.replace("approval: false", 'approval: "False"'),
        VALID_POLICY.replace("[customer, support]", "customer,support"),
        VALID_POLICY.replace(
            "[10/minute, 3/hour per actor]", "10 per Minute, 3 / 60 min per actor"
        ),
        VALID_POLICY.replace(
            "args.amount <= order.total", "|\n          args.amount\n          <= 5"
        ),
    ],
)
def test_equivalent_encodings_and_syntax_load_the_same_policy(load_policy, text):
    assert summarize_policy(load_policy(text)) == summarize_policy(load_policy(VALID_POLICY))


def test_numbers_in_a_policy_are_exact(load_policy):
    schema = load_policy(VALID_POLICY).actions["refund"].parameters.schema
    assert schema["properties"]["amount"]["maximum"] == Decimal("100.10")


def test_merge_keys_share_settings_and_reject_duplicates(load_policy):
    text = "actions:\n  a: &a {effect: read, roles: [x]}\n  b: {<<: *a, roles: [y]%s}\n"
    assert load_policy(text % "").actions["b"].spec.model_dump(include={"effect", "roles"}) == {
        "effect": "read",
        "roles": ["y"],
    }
    with pytest.raises(PolicyError, match="duplicate key `roles`"):
        load_policy(text % ", roles: [z]")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("- a\n", "mapping"),
        (VALID_POLICY.encode("cp1252"), "UTF-8"),
        ("a: 1\n---\nb: 2\n", "line 2"),
        ("a: !!python/object/apply:os.getpid []", "constructor"),
        ("actions: &loop {a: *loop}", "nesting"),
        ("a: " + "[" * 5000, "line 1"),
        ("#" * 5_000_000, "larger than"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "values",
        ),
        (
            "a0: &a0 {x: 1}\n"
            + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)),
            "Unknown key",
        ),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_load_rejects_malformed_file_with_its_cause(load_policy, text, cause):
    with pytest.raises(PolicyError, match=cause):
        load_policy(text)


def test_hash_depends_on_content_and_not_on_layout_or_secrets(load_policy, monkeypatch):
    first = load_policy(VALID_POLICY).hash
    monkeypatch.setenv("TEST_SHOP_TOKEN", "rotated-token")
    assert (
        load_policy(f"# new\n{VALID_POLICY}").hash
        == first
        != load_policy(VALID_POLICY.replace("500", "501")).hash
    )


def test_only_a_plain_dict_makes_a_write_repeatable(load_policy):
    assert not load_policy(VALID_POLICY).actions["refund"].spec.repeatable
    assert Policy({"ping": {"requires_approval": False}}).actions["ping"].spec.repeatable


def test_adding_an_effect_to_one_plain_action_leaves_the_others_repeatable():
    actions = {"ping": {"requires_approval": False}, "look": {"effect": "read"}}
    for policy in (actions, {"actions": actions}):
        assert Policy(policy).actions["ping"].spec.repeatable


def test_json_policy_with_escaped_surrogate_pair_loads(load_policy):
    text = json.dumps({"actions": {"ship": {"description": "Ship it \U0001f4e6"}}})
    assert "\\ud83d" in text
    assert load_policy(text).actions["ship"].spec.description == "Ship it \U0001f4e6"
    with pytest.raises(PolicyError, match="not valid Unicode"):
        load_policy(text.replace("\\udce6", ""))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('// exported\n{\n  "actions": {}\n}', 1),
        ('{\n  "actions": {}, /* none yet */\n  "tests": []\n}', 2),
        ('{"actions": {"a": {\n  "description": // for the model\n "Ship it"}}}', 2),
    ],
)
def test_comment_in_json_policy_is_named_in_the_error(load_policy, text, line):
    with pytest.raises(PolicyError, match=f"line {line}: .* comment is not valid"):
        load_policy(text)


def test_unquoted_numbers_in_service_settings_keep_their_text(load_policy):
    policy = load_policy("""\
services:
  shop:
    base_url: http://127.0.0.1:1
    timeout: 2.50
    headers: {X-Account: 00123}
    query: {api-version: 7.0}
  tools:
    mcp: {command: [server, --python, 3.10], env: {BUILD: 1e3}}
""")
    shop, tools = policy.services["shop"], policy.mcp_services["tools"]
    assert (shop.headers, shop.query) == ({"X-Account": "00123"}, {"api-version": "7.0"})
    assert (tools.command, tools.env) == (["server", "--python", "3.10"], {"BUILD": "1e3"})
    assert shop.timeout == 2.5


def test_number_that_a_header_shares_by_alias_stays_a_number_elsewhere(load_policy):
    policy = load_policy("""\
services:
  bank: {base_url: "http://127.0.0.1:1", headers: &headers {X-Account: &house 1000}}
  other: {base_url: "http://127.0.0.1:1", headers: {<<: *headers, X-Version: 1.10}}
actions:
  close_account:
    parameters:
      account: {type: integer, not: {const: *house}}
""")
    assert policy.services["other"].headers == {"X-Account": "1000", "X-Version": "1.10"}
    assert policy.actions["close_account"].parameters.describe_errors({"account": 1000})


def test_basic_credential_that_is_not_ascii_loads_and_is_masked():
    server = {"command": ["server"], "env": {"AUTH": "Basic pässwörd"}}
    assert Policy({"services": {"tools": {"mcp": server}}}).mask("pässwörd") == "[credential]"
