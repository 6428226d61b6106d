"""Submits a turn's calls to the gate, and reports their outcomes to the model and the user."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby

from msgspec.structs import replace

from handrail.agent import prompts, restart
from handrail.agent.conversation import Conversation
from handrail.agent.gate_text import append_gate_text, build_gate_text, is_done_as_requested
from handrail.agent.models.protocol import Results, ToolCall, ToolResult, Turn, UserText
from handrail.agent.reply import Reply, ReplyStatus, format_receipts
from handrail.async_bridge import submit_with_context
from handrail.gate import Call, Gate, TransactionHook, find_current_call
from handrail.ledger.db.database import Transaction
from handrail.ledger.stores import cases
from handrail.ledger.stores.calls import OPEN, CallRecord, Status
from handrail.policy.names import ESCALATE

MAX_CALLS_PER_TURN = 100
MAX_CONCURRENT_READS = 16
_TOO_MANY_CALLS = f"Not run: a turn can make at most {MAX_CALLS_PER_TURN} calls."


class Dispatcher:
    """Makes and tracks the calls of `conversation` through `gate`, for one run."""

    def __init__(self, gate: Gate, conversation: Conversation) -> None:
        self._gate = gate
        self._conversation = conversation
        self._max_result_length = gate.policy.agent.limits.result_chars
        # The calls of this run whose status is final, which need not be loaded again.
        self._settled_calls: dict[str, CallRecord] = {}

    def answer_calls(self) -> None:
        """If the last turn's calls have no results, submit them and append one result for each."""
        turn = self._conversation.find_unanswered_turn()
        if turn is None:
            return
        records = self._submit_calls(turn)
        attempts = self._conversation.state.attempts
        for fingerprint in {restart.compute_fingerprint(r.action, r.args) for r in records}:
            attempts[fingerprint] = attempts.get(fingerprint, 0) + 1
        results = list(map(self._record_result, turn.calls, records))
        results += [ToolResult(c.id, _TOO_MANY_CALLS, True) for c in turn.calls[len(records) :]]
        self._conversation.append(Results(tuple(results)))

    def append_updates(self, transaction: Transaction, message: UserText | None) -> None:
        """Append late outcomes, a handback and `message`. Any of them resets the model's limits."""
        conversation, state = self._conversation, self._conversation.state
        initial_length = state.length
        for call_id, reported_status in list(state.open_calls.items()):
            record = find_current_call(transaction, call_id)
            if record is None:
                del state.open_calls[call_id]
            elif record.has_ended_since(reported_status):
                self._track_call(record)
                conversation.append(prompts.build_outcome_notice(record, self._max_result_length))
        case = cases.find_case(transaction, state.case) if state.case else None
        if state.case and not (case and case.is_open):
            conversation.append(prompts.build_handback_notice(case.note if case else None))
            state.case, state.stopped_because, state.cost_at_handback = None, None, state.cost_usd
        if message:
            conversation.append(message)
            # Only this text gets the user as its origin. No notice or summary does.
            actor_id = conversation.actor.id
            self._gate.record_user_message(transaction, conversation.id, actor_id, message.text)
            state.turns_in_context += 1
            state.reported_writes = []
        if state.length > initial_length:
            state.iterations = state.unusable_turns = state.withheld_replies = 0
            state.attempts = {}

    def find_stalled_calls(self, transaction: Transaction, is_resume: bool) -> list[str]:
        """Return the ids of the calls with no worker: `approved`, and `unknown` if `is_resume`."""
        records = self._load_calls(transaction, self._conversation.state.open_calls)
        statuses = (Status.APPROVED, Status.UNKNOWN) if is_resume else (Status.APPROVED,)
        return [r.id for r in records if r.status in statuses and r.execution.worker is None]

    def recover_calls(self, stalled_ids: list[str], message: UserText | None) -> None:
        """Finish an interrupted turn and `stalled_ids`, and then append updates and `message`."""
        self.answer_calls()
        self._gate.recover(stalled_ids)
        with self._conversation.begin_transaction() as transaction:
            self.append_updates(transaction, message)

    def build_reply(self, transaction: Transaction) -> Reply:
        """Return the reply with the unreported calls and the open ones, and store its gate text."""
        conversation, state = self._conversation, self._conversation.state
        call_ids = dict.fromkeys([*state.unreported_calls, *state.open_calls])
        records = self._load_calls(transaction, call_ids)
        text = model_text = conversation.find_answer() or ""
        if state.case:
            text = "This conversation has been passed to a person"
            text += f", because {state.stopped_because}." if state.stopped_because else "."
        gate_text = self._report_writes(transaction, records)
        text, status = append_gate_text(text, gate_text), ReplyStatus(state.reply_status)
        calls = list(map(Call.from_record, records))
        receipts = format_receipts(calls)
        return Reply(conversation.id, status, text, calls, receipts, model_text, gate_text)

    def _report_writes(self, transaction: Transaction, records: list[CallRecord]) -> str:
        """Build and store the gate text for `records` and the earlier writes for this message.

        `resume` returns the model's last answer again, and a late answer may refer to any of them.
        """
        conversation, state = self._conversation, self._conversation.state
        new_ids = [r.id for r in records if r.effect == "write" or r.action == ESCALATE]
        state.reported_writes = list(dict.fromkeys([*state.reported_writes, *new_ids]))
        if {r.id for r in records if is_done_as_requested(r)}.issuperset(state.reported_writes):
            return ""
        writes = self._load_calls(transaction, state.reported_writes)
        repeated_ids = [call_id for record in writes for call_id in record.repeat.repeated_ids]
        statuses = {r.id: r.status for r in self._load_calls(transaction, repeated_ids)}
        user_texts = (m.text for m in conversation.context if isinstance(m, UserText))
        gate_text = build_gate_text(writes, self._gate.policy, user_texts, statuses)
        conversation.record_gate_text(gate_text)
        return gate_text

    def _load_calls(self, transaction: Transaction, call_ids: Iterable[str]) -> list[CallRecord]:
        settled = self._settled_calls
        records = (settled.get(i) or find_current_call(transaction, i) for i in call_ids)
        return list(filter(None, records))

    def _submit_calls(self, turn: Turn) -> list[CallRecord]:
        """Run adjacent reads concurrently, and everything else in order."""
        conversation, is_read = self._conversation, self._gate.policy.is_read
        submit = partial(self._submit_call, turn)
        records: list[CallRecord] = []
        all_indexes = range(min(len(turn.calls), MAX_CALLS_PER_TURN))
        for are_reads, group in groupby(all_indexes, lambda i: is_read(turn.calls[i].name)):
            indexes = list(group)
            if not are_reads or len(indexes) == 1:
                # The turn is committed with its first call, and so before anything is sent.
                records += [submit(i, None if i else conversation.save_changes) for i in indexes]
                continue
            if not records:
                conversation.commit_changes()
            with ThreadPoolExecutor(MAX_CONCURRENT_READS) as pool:
                futures = [submit_with_context(partial(submit, i, None), pool) for i in indexes]
            records += [future.result() for future in futures]
        return records

    def _submit_call(self, turn: Turn, index: int, hook: TransactionHook | None) -> CallRecord:
        call, conversation = turn.calls[index], self._conversation
        if earlier_write := restart.find_repeated_write(self._gate, conversation, call):
            if hook:
                conversation.commit_changes()
            return earlier_write
        # The turn's text may quote another call's sensitive value, which this call can't mask.
        others = (self._gate.policy.actions.get(c.name) for c in turn.calls if c is not call)
        is_sensitive = any(action and action.parameters.has_sensitive for action in others)
        stated_reason = None if is_sensitive else turn.text
        # Keyed by position, because models reuse ids. After a crash the key finds the first call.
        key = f"{conversation.state.nonce}:{conversation.state.length}:{index}"
        return self._gate.submit(
            call.name, call.arguments, conversation.actor, conversation.id, key, stated_reason, hook
        )

    def _record_result(self, call: ToolCall, record: CallRecord) -> ToolResult:
        self._track_call(record)
        if record.action == ESCALATE and record.result:
            self._conversation.state.case = record.result["case"]
        if record.id in restart.get_write_ids(self._conversation.context).values():
            reason = f"{record.reason or ''} {prompts.REPEAT_NOTE}".strip()
            record = replace(record, reason=reason)
        max_length = self._max_result_length
        return prompts.build_tool_result(call.id, record, max_length, record.is_unsuccessful)

    def _track_call(self, record: CallRecord) -> None:
        state = self._conversation.state
        if record.id not in state.unreported_calls:
            state.unreported_calls.append(record.id)
        # If the superseded call's expiry were reported, the model might make it a third time.
        state.open_calls.pop(record.evaluation.context.superseded_id or "", None)
        if record.status in OPEN:
            state.open_calls[record.id] = record.status.value
        else:
            state.open_calls.pop(record.id, None)
            # A late success can still correct a failure.
            if record.status is not Status.FAILED:
                self._settled_calls[record.id] = record
