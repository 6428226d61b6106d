import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from handrail import Agent, ModelError
from handrail.agent.models.protocol import Turn
from tests.support.shop import CUSTOMER

MESSAGE = "I paid $49.90 and $5, for 2027-03-03."
SUPPORTED = [
    "$49.90",
    "March 3",
    "54,90 €",
    "five dollars",
    "order 77",
    "3月3日",
    "USD 5",
    "Thanks",
]
# Each figure, with the substring of it that must not be streamed.
UNSUPPORTED = [
    *[(figure, "61") for figure in ("$61.20", "61,20 €", "USD 61", "-$61", "1 861,20 EUR")],
    *[(figure, "18") for figure in ("March 18", "18 de marzo", "by the 18th.", "2027-03-18")],
    ("61 millones de dólares", "61"),
    ("sixty-one dollars", "si"),
    ("Your total is 61.20.", "61"),
    ("March 3-18", "18"),
    ("Friday, March 3", "Fr"),
    ("Fri, March 3", "Fr"),
    ("March 3 (Friday)", "Fr"),
    ("March 3, 18 and 19.", "18"),
    ("3月3日〜18日", "18"),
    ("61p", "61"),
    ("\n| Item | Price |\n" + "| Woollen socks | 49.90 |\n" * 8 + "| Hat | 61.20 |", "61"),
    ("in October", "Oc"),
    ("$49.901", "901"),
]
FILLERS = ["; ", "\n", ", and I hope that all of this is of help to you and yours; "]


class StreamingModel:
    """A scripted model that streams its first turn as `chunks`."""

    name = "scripted"

    def __init__(self, chunks, correction="Sorry."):
        self.chunks, self.correction = chunks, correction
        self.streamed, self.streamed_by_chunk = [], []

    def respond(self, prompt, on_text=None):
        for chunk in [self.correction] if prompt.step else self.chunks:
            if isinstance(chunk, Exception):
                raise chunk
            on_text(chunk)
            self.streamed_by_chunk.append("".join(self.streamed))
        return Turn(self.correction if prompt.step else "".join(self.chunks))

    def send_message(self, gate):
        reply = Agent(gate, self).send(MESSAGE, CUSTOMER, on_text=self.streamed.append)
        return reply.text, "".join(self.streamed)


def split_chunks(text, size):
    return [text[i : i + size] for i in range(0, len(text), size)]


property_settings = settings(suppress_health_check=list(HealthCheck))
supported_texts = st.lists(
    st.tuples(st.sampled_from(SUPPORTED), st.sampled_from(FILLERS)), max_size=4
).map(lambda pairs: "".join(map("".join, pairs)))


@property_settings
@given(text=supported_texts, size=st.integers(1, 50))
def test_supported_reply_streams_completely_for_any_chunk_size(gate, text, size):
    assert StreamingModel(split_chunks(f"{text}Bye", size)).send_message(gate) == (
        f"{text}Bye",
        f"{text}Bye",
    )


@pytest.mark.parametrize(("figure", "forbidden"), UNSUPPORTED)
@settings(property_settings, max_examples=12)
@given(
    before=supported_texts,
    filler=st.sampled_from(FILLERS),
    after=supported_texts,
    size=st.integers(1, 30),
)
def test_unsupported_figure_is_never_streamed(gate, figure, forbidden, before, filler, after, size):
    figure += " " if figure.endswith(".") else ""
    text, streamed = StreamingModel(
        split_chunks(before + figure + filler + after, size)
    ).send_message(gate)
    assert (text, forbidden in streamed, streamed.endswith("Sorry.")) == ("Sorry.", False, True)


def test_plain_text_streams_immediately_and_figure_after_lookahead(gate):
    model = StreamingModel(["Your order ", "was $4", "9.90", FILLERS[2], "Bye."])
    model.send_message(gate)
    assert model.streamed_by_chunk[:3] == ["Your order ", "Your order was ", "Your order was "]
    assert model.streamed_by_chunk[3] == f"Your order was $49.90{FILLERS[2]}"


def test_total_before_its_operands_streams_at_finish(gate):
    text = f"$104.80{FILLERS[2]}that is 2 at $49.90, so $99.80, and $5."
    assert StreamingModel(split_chunks(text, 4)).send_message(gate) == (text, text)


def test_buffered_figure_is_not_streamed_when_provider_fails(gate):
    model = StreamingModel(["It is $61", OSError()])
    with pytest.raises(ModelError):
        model.send_message(gate)
    assert model.streamed == ["It is "]
