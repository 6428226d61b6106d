"""Every JSON field of format 1 survives a load and a save.

msgspec ignores unknown keys, so renaming a field without `msgspec.field(name=...)` would silently
reset its stored value. Each document below has every field of its struct, with a non-default
value. These are the format's field names: do not update them to follow a rename.
"""

import json
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple

import msgspec
import pytest

from handrail.agent.conversation import decode_message, decode_state
from handrail.agent.prompt_store import PromptSnapshot
from handrail.exact_json import dumps
from handrail.ledger.db.database import Ledger
from handrail.ledger.stores import calls, cases, origins, server_conversations, tokens, uploads
from tests.compatibility.scenario import CREATED_AT

ACTOR = {"id": "c1", "roles": ["customer"]}
CALL = {
    "id": "call_1",
    "action": "refund",
    "is_declared": False,
    "is_declared_in_code": True,
    "actor": ACTOR,
    "conversation": "conv_1",
    "joined": ["conv_2"],
    "args": {"amount": 50.25},
    "stated_reason": "stated reason",
    "effect": "read",
    "policy": "policy hash",
    "status": "pending",
    "created_at": 1.5,
    "settled_at": 2.5,
    "reason": "reason",
    "rule": "rule",
    "detail": "detail",
    "result": {"refund": "made"},
    "facts": {"order": {"total": 80.5}},
    "request": {"method": "POST"},
    "masked_args": {"amount": "[sensitive]"},
    "hidden": ["50.25"],
    "origins": [{"parameter": "amount", "seen": "nowhere"}],
    "history": {"has_words": True},
    "held_because": ["requires_approval"],
    "needs_approval": True,
    "needs_confirmation": True,
    "approvers": ["supervisor"],
    "approver": {"id": "s1"},
    "confirmed": True,
    "expires_at": 3.5,
    "revision": 3,
    "edit": {"args": {"amount": 40}, "masked_args": {"amount": "[sensitive]"}},
    "is_repeat": True,
    "twins": ["call_2"],
    "done_repeats": ["call_3"],
    "identity": "identity digest",
    "repeatable": True,
    "substance": "arguments digest",
    "fact_locks": ["fact digest"],
    # A charge is the array [bucket, amount, expires, window].
    "shared_charges": [["rate bucket", 1, 4.5, 60.0]],
    "cap_charges": [["cap bucket", 50.25, 5.5, 3600.0]],
    "sent_at": 6.5,
    "was_resolved": True,
    "retried_at": 7.5,
    "retries": 2,
    "worker": "machine:1:worker",
    "due": 8.5,
}
CASE = {
    "id": "case_1",
    "kind": "alert",
    "reason": "reason",
    "created_at": 1.5,
    "approvers": ["supervisor"],
    "actor": ACTOR,
    "conversation": "conv_1",
    "is_open": False,
    "note": "note",
}
TEXT_CHUNK = {
    "kind": "trusted",
    "texts": [["id", "A1"]],
    "call": "call_1",
    "action": "lookup",
    "asked": 7,
}
SERVER_CONVERSATION = {
    "conversation": "conv_1",
    "via": "backend",
    "is_ours": True,
    "delivered": 4,
    "spoken_at": 1.5,
    "calls": ["call_1"],
}
TOKEN = {
    "id": "token_1",
    "kind": "session",
    "secret_hash": "secret hash",
    "actor": ACTOR,
    "acts_for": ["customer"],
    "created_at": 1.5,
    "expires_at": CREATED_AT + 60,
    "parent": "token_0",
}
UPLOAD = {"id": "file_1", "actor": ACTOR, "name": "sales.csv", "size": 9, "expires_at": 1.5}
ANALYSIS = {
    "id": "analysis_1",
    "actor": ACTOR,
    "question": "What is the total?",
    "files": ["file_1"],
    "options": {"sheet": "Sales"},
    "created_at": 1.5,
    "status": "verified",
    "detail": "detail",
    "result": {"answer": "5"},
}
CONVERSATION_STATE = {
    "actor": ACTOR,
    "nonce": "nonce",
    "brief": "prompt digest",
    "length": 9,
    "context_start": 8,
    "steps": 7,
    "turns_in_context": 6,
    "cost_usd": 0.5,
    "cost_excused": 0.25,
    "figures": "figure index",
    "figures_read": 5,
    "has_more_figures": True,
    "iterations": 4,
    "broken_turns": 3,
    "withheld_replies": 2,
    "attempts": {"fingerprint": 1},
    "open_calls": {"call_1": "pending"},
    "unreported": ["call_2"],
    "case": "case_1",
    "stopped_because": "limit",
}
TOOL_CALL = {"id": "tool_1", "name": "lookup", "arguments": "{}"}
TOOL_RESULT = {"id": "tool_1", "text": "result", "is_error": True}
MESSAGES = [
    {"role": "user", "text": "text"},
    {
        "role": "notice",
        "text": "text",
        "said_by_person": "staff reply",
        "note": "note",
        "outcome": [TOOL_CALL, TOOL_RESULT],
    },
    {
        "role": "model",
        "text": "text",
        "calls": [TOOL_CALL],
        "stop": "cut",
        "cost_usd": 0.5,
        "native": {"format": "anthropic", "json": "[]"},
        "is_withheld": True,
    },
    {"role": "results", "results": [TOOL_RESULT]},
]
PROMPT_SNAPSHOT = {
    "instructions": "instructions",
    "tools": [{"name": "lookup", "description": "description", "parameters": {"type": "object"}}],
}
SCOPE = origins.Scope("conv_1", "actor digest")


class Store(NamedTuple):
    """A document, the row that holds it, and the functions that load and save that row."""

    document: dict
    table: str
    # The row's other required columns.
    columns: dict
    load: Callable
    save: Callable
    document_column: str = "document"


def insert_row(transaction, table, values):
    placeholders = ", ".join(f":{name}" for name in values)
    statement = f"INSERT INTO handrail_{table} ({', '.join(values)}) VALUES ({placeholders})"
    transaction.cursor.execute(statement, values)


def load_token_with_parent(transaction):
    parent = json.dumps(TOKEN | {"id": "token_0", "parent": None})
    insert_row(transaction, "tokens", {"id": "token_0", "actor": "", "document": parent})
    return tokens.find_token(transaction, "token_1")


STORES = [
    Store(
        CALL,
        "calls",
        {"id": "call_1", "status": "pending", "created_at": 1.5, "due": CALL["due"]},
        lambda transaction: calls.find_call(transaction, "call_1"),
        calls.save_call,
    ),
    Store(
        CASE,
        "cases",
        {"id": "case_1", "created_at": 1.5},
        lambda transaction: cases.find_case(transaction, "case_1"),
        cases.save_case,
    ),
    Store(
        TEXT_CHUNK,
        "passages",
        {"conversation": "conv_1", "id": 1, "scope": ""},
        lambda transaction: origins.load_chunk(transaction, SCOPE, 1),
        lambda transaction, chunk: origins.add_chunk(transaction, SCOPE, chunk, []),
        document_column="body",
    ),
    Store(
        SERVER_CONVERSATION,
        "served",
        {"conversation": "conv_1"},
        lambda transaction: server_conversations.find_entry(transaction, "c1", "conv_1"),
        lambda transaction, entry: server_conversations.save_entry(transaction, "c1", entry),
    ),
    Store(TOKEN, "tokens", {"id": "token_1"}, load_token_with_parent, tokens.add_token),
    Store(
        UPLOAD,
        "uploads",
        {"id": "file_1", "expires": 1.5},
        lambda transaction: uploads.find_upload(transaction, "file_1"),
        uploads.add_upload,
    ),
    Store(
        ANALYSIS,
        "analyses",
        {"id": "analysis_1"},
        lambda transaction: uploads.find_analysis(transaction, "analysis_1"),
        uploads.save_analysis,
    ),
]


def round_trip_store(store, transaction):
    """Load `store.document` from a raw row, save it to the emptied table, and return the JSON."""
    row = {**store.columns, "actor": transaction.digest("c1")}
    insert_row(transaction, store.table, row | {store.document_column: json.dumps(store.document)})
    record = store.load(transaction)
    transaction.cursor.execute(f"DELETE FROM handrail_{store.table}")
    store.save(transaction, record)
    query = f"SELECT {store.document_column} FROM handrail_{store.table}"
    [(saved_json,)] = transaction.cursor.execute(query).fetchall()
    return saved_json


def build_codec_case(name, document, decode):
    """The agent's stores take JSON text, so its decoders and `dumps` define those formats."""
    return pytest.param(document, lambda _: dumps(decode(json.dumps(document))), id=name)


@pytest.mark.parametrize(
    ("document", "round_trip"),
    [
        *(
            pytest.param(store.document, partial(round_trip_store, store), id=store.table)
            for store in STORES
        ),
        build_codec_case("conversations", CONVERSATION_STATE, decode_state),
        build_codec_case(
            "briefs", PROMPT_SNAPSHOT, partial(msgspec.json.decode, type=PromptSnapshot)
        ),
        *(build_codec_case(message["role"], message, decode_message) for message in MESSAGES),
    ],
)
def test_format_1_document_keeps_every_field_after_load_and_save(document, round_trip):
    with (
        closing(Ledger(":memory:", clock=lambda: CREATED_AT)) as ledger,
        ledger.write() as transaction,
    ):
        saved_document = json.loads(round_trip(transaction))
    assert {name: saved_document.get(name) for name in document} == document


def test_truncated_result_of_format_1_gets_the_offset_of_its_marker():
    result = {
        "id": "t1",
        "text": "[1, 2 [cut by Handrail: 5 of 1,000 characters]",
        "is_error": False,
    }
    call = {"id": "t1", "name": "lookup", "arguments": "{}"}
    results = decode_message(dumps({"role": "results", "results": [result]}))
    notice = decode_message(dumps({"role": "notice", "text": "", "outcome": [call, result]}))
    assert results.results[0].truncated_at == notice.outcome[1].truncated_at == 5
