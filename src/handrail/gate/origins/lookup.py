"""Looks up a value in a conversation's recorded messages, arguments and results.

Each lookup reads a bounded number of chunks, whatever the conversation's length.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

from handrail.gate.origins import recorder, tokenizer
from handrail.gate.origins.links import normalize_url
from handrail.gate.origins.normalization import list_variants
from handrail.gate.origins.reflection import ArgumentIndex, infer_original
from handrail.gate.origins.tokenizer import TokenizedText, TokenizedValue
from handrail.ledger.db.database import Transaction
from handrail.ledger.stores import origins
from handrail.ledger.stores.origins import ChunkKind, Scope, TextChunk

MAX_CANDIDATES = 16
_MAX_KEYS = 6
# Bounded, because lookups hold the write lock.
MAX_CHARACTERS_READ = 500_000


class ReadLimitError(Exception):
    """The lookups of one decision exceeded their limit on characters read."""


class _LoadedChunk:
    def __init__(self, chunk_id: int, chunk: TextChunk) -> None:
        self.id = chunk_id
        self.chunk = chunk
        self._texts = [
            (path, TokenizedText(variant))
            for path, text in chunk.texts
            for variant in list_variants(text)
        ]

    def find_path(self, value: TokenizedValue) -> str | None:
        """Return the path of the first text that contains `value`, or None."""
        return next((path for path, text in self._texts if text.contains(value)), None)

    @cached_property
    def arguments(self) -> ArgumentIndex:
        """The chunk's texts, indexed as call arguments."""
        return ArgumentIndex(text for _, text in self.chunk.texts)

    def describe_location(self, value: TokenizedValue) -> str:
        """Return where in the call's outcome `value` occurs."""
        path, call = self.find_path(value), f"{self.chunk.call} ({self.chunk.action})"
        if path == recorder.ERROR_PATH:
            return f"the error of {call}"
        return f"`{path}` of the result of {call}" if path else f"the result of {call}"


class OriginLookup:
    """Searches the chunks of `scope` in `transaction`. Any method may raise `ReadLimitError`."""

    def __init__(self, transaction: Transaction, scope: Scope) -> None:
        self._transaction = transaction
        self._scope = scope
        self._loaded: dict[int, _LoadedChunk] = {}
        self._characters_read = 0
        self._trust_cache: dict[tuple[str, object], bool] = {}

    def is_in_user_text(self, value: TokenizedValue) -> bool:
        """Return whether a user message contains `value`."""
        return any(self._find_chunks(ChunkKind.USER_TEXT, value))

    def is_trusted(self, value: TokenizedValue) -> bool:
        """Return whether `value` is in a user message, or in a trusted field and not an echo."""
        cache_key = (value.text, value.number)
        if cache_key not in self._trust_cache:
            self._trust_cache[cache_key] = self.is_in_user_text(value) or any(
                not (self._has_unrecorded_write or self._is_echo(value, chunk))
                for chunk in self._find_chunks(ChunkKind.TRUSTED, value)
            )
        return self._trust_cache[cache_key]

    def is_result_url(self, url: str) -> bool:
        """Return whether a result had exactly `url` before any tainted call's arguments did."""
        in_results = self._find_chunk_ids(ChunkKind.RESULT_URL, normalize_url(url))
        in_arguments = self._find_chunk_ids(ChunkKind.ARGUMENT_URL, normalize_url(url))
        return bool(in_results) and (not in_arguments or in_results[0] < in_arguments[0])

    def describe_source(self, value: TokenizedValue) -> str | None:
        """Return where `value` first occurred and why that is not trusted, or None."""
        matches = [
            match
            for kind in (ChunkKind.UNTRUSTED, ChunkKind.TRUSTED)
            for match in islice(self._find_chunks(kind, value), 2)
        ]
        if not matches:
            return None
        first = min(matches, key=lambda match: match.id)
        seen = f"{'only' if len(matches) == 1 else 'first'} in {first.describe_location(value)}"
        if first.chunk.kind is ChunkKind.UNTRUSTED:
            return seen
        if self._has_unrecorded_write:
            return f"{seen}, after a write whose arguments were not recorded"
        if self._is_echo(value, first):
            return f"{seen}, which repeats the model's own argument"
        return f"{seen}, and not in the user's words"

    @cached_property
    def _has_unrecorded_write(self) -> bool:
        return recorder.has_unrecorded_write(self._transaction, self._scope)

    def _is_echo(self, value: TokenizedValue, loaded: _LoadedChunk) -> bool:
        """Return whether the model could have put `value`, or an address in it, into `loaded`."""
        sources = [self._load_chunk(loaded.chunk.arguments_chunk_id or 0).arguments]
        if self._was_sent(value, sources, loaded.id):
            return True
        if original := infer_original(value):
            core, spellings = original
            was_sent = self._was_sent(core, sources, loaded.id)
            if was_sent and not any(map(self.is_in_user_text, spellings)):
                return True
        for token in dict.fromkeys(value.tokens):
            if len(value.tokens) > 1 and tokenizer.build_key(token) and not token.isalpha():
                part = TokenizedValue(token)
                if self._was_sent(part, sources, loaded.id) and not self.is_trusted(part):
                    return True
            if (host := tokenizer.parse_host(token)) and host != token:
                part = TokenizedValue(host)
                writes = map(self._load_chunk, self._find_write_ids(part, loaded.id))
                arguments = [*sources, *(write.arguments for write in writes)]
                host_key = tokenizer.build_key(host)
                was_sent = any(host_key in index.token_keys for index in arguments)
                if was_sent and not self.is_trusted(part):
                    return True
        return False

    def _was_sent(
        self, value: TokenizedValue, sources: list[ArgumentIndex], before_id: int
    ) -> bool:
        if any(arguments.is_echoed_by(value) for arguments in sources):
            return True
        writes = self._find_write_ids(value, before_id)
        return len(writes) >= MAX_CANDIDATES or any(
            self._load_chunk(chunk_id).arguments.is_echoed_by(value) for chunk_id in writes
        )

    def _find_write_ids(self, value: TokenizedValue, before_id: int) -> set[int]:
        """Return the chunk ids of earlier writes that may contain `value`, however tokenized."""
        return {
            chunk_id
            for keys in (["".join(value.keys)], tokenizer.split_alphanumeric(value.text))
            for chunk_id in self._find_rarest_key(ChunkKind.WRITE_ARGUMENTS, keys)[1]
            if chunk_id < before_id
        }

    def _find_chunks(self, kind: ChunkKind, value: TokenizedValue) -> Iterator[_LoadedChunk]:
        rarest_key, chunk_ids = self._find_rarest_key(kind, value.keys)
        if len(chunk_ids) == MAX_CANDIDATES:
            chunk_ids = sorted({*chunk_ids, *self._find_chunk_ids(kind, rarest_key, latest=True)})
        loaded = map(self._load_chunk, chunk_ids)
        return (chunk for chunk in loaded if chunk.find_path(value) is not None)

    def _find_rarest_key(self, kind: ChunkKind, keys: Iterable[str]) -> tuple[str, list[int]]:
        rarest: tuple[str, list[int]] | None = None
        longest_first = sorted(dict.fromkeys(filter(None, keys)), key=len, reverse=True)
        for candidate in longest_first[:_MAX_KEYS]:
            chunk_ids = self._find_chunk_ids(kind, candidate)
            if rarest is None or len(chunk_ids) < len(rarest[1]):
                rarest = (candidate, chunk_ids)
            if len(chunk_ids) <= 1:
                break
        return rarest or ("", [])

    def _find_chunk_ids(self, kind: ChunkKind, index_key: str, latest: bool = False) -> list[int]:
        return origins.find_chunk_ids(
            self._transaction, self._scope, kind, index_key, MAX_CANDIDATES, latest
        )

    def _load_chunk(self, chunk_id: int) -> _LoadedChunk:
        if chunk_id not in self._loaded:
            if self._characters_read > MAX_CHARACTERS_READ:
                raise ReadLimitError
            chunk = origins.load_chunk(self._transaction, self._scope, chunk_id)
            self._characters_read += sum(len(text) for _, text in chunk.texts)
            self._loaded[chunk_id] = _LoadedChunk(chunk_id, chunk)
        return self._loaded[chunk_id]
