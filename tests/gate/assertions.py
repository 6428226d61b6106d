"""Assertions that the gate's tests share."""

from contextlib import contextmanager

import pytest

from handrail import HandrailError


@contextmanager
def raises_with_code(code, match=None):
    """Assert that the block raises a `HandrailError` with `code`, whose message matches `match`."""
    with pytest.raises(HandrailError, match=match) as raised:
        yield
    assert raised.value.code == code
