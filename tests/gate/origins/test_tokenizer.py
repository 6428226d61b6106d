import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.exact_json import normalize_json
from handrail.gate.origins.links import find_links
from handrail.gate.origins.normalization import list_variants
from handrail.gate.origins.reflection import ArgumentIndex
from handrail.gate.origins.tokenizer import TokenizedText, TokenizedValue, tokenize


def contains_value(text, value):
    return any(
        TokenizedText(variant).contains(TokenizedValue(normalize_json(value)))
        for variant in list_variants(text)
    )


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Refund order 12345.", "12345"),
        ("Refund order #12345, please", 12345),
        ("order:12345", "12345"),
        ("请退款订单12345。", "12345"),
        ("Pay $1,200.00 today", 1200),
        ("It was 12.50€!", 12.5),
        ("Set it to -12.", -12),
        ("Ask Bob <Bob@X.com>.", "bob@x.com"),
        ("to a@x.com,b@x.com; thanks", "b@x.com"),
        ("Read Alice's inbox", "Alice"),
        ("Post in '#general'.", "general"),
        ("Post in **#general**", "#general"),
        ("Ship to 12 Main St.,\r\nSpringfield.", "12 Main St., Springfield"),
        ("Ship to 12\u00a0Main Street", "12 Main Street"),
        ("Call (555) 123-4567?", "(555) 123-4567"),
        ("The password is 'p4$$,w0rd!'.", "p4$$,w0rd!"),
        ("Pay GB29 NWBK 6016 1331 9268 19.", "GB29NWBK60161331926819"),
        ("Pay GB29NWBK60161331926819.", "GB29 NWBK 6016 1331 9268 19"),
        ("Pay BE68 5390 0754 7034 100 EUR", "BE68539007547034"),
        ("Pay BE68 5390 0754 7034 100 EUR", 100),
        ("See Example.com.", "https://example.com/"),
        ("(see https://x.org/wiki/A_(b)?c=1,2).", "https://x.org/wiki/A_(b)?c=1,2"),
        ("[here](http://www.x.org/a)", "www.x.org/a"),
        ("Write to Rene\u0301.", "Ren\u00e9"),
        ("Open /etc/hosts now", "/etc/hosts"),
        *((text, "12345") for text in ("Order#12345", "(no.12345)", "12344,12345.", "12345🙏")),
        *((text, 50) for text in ("50USD", "Pay EUR50.", "US$50", "~50", "50.00eur")),
        ("Ask <mailto:bob@x.com|Bob>", "bob@x.com"),
        ("Ask [Bob](mailto:bob@x.com)", "bob@x.com"),
        ("See <https://x.com/a|the plan>", "https://x.com/a"),
        ("See https://x.com/a\u2014it's new", "https://x.com/a"),
        *((text, "b@x.com") for text in ("\u202ab@x.com\u202c", "\ufeffb@x.com", "\u2022b@x.com")),
        *((text, "b@x.com") for text in ("a@x.com/b@x.com", "b@x.com...thanks", "_b@x.com_")),
        ("Call +1 (555) 010-9999.", "+15550109999"),
        ("Call +44 (0)20 7946 0958 at 5", "+442079460958"),
        ("Call (555) 010-9999 2 times", "5550109999"),
        ("Call 555.010.9999", "5550109999"),
        ("Book for O\u2019Brien.", "O'Brien"),
        ("Pay gb29 nwbk 6016 1331 9268 19 now", "GB29NWBK60161331926819"),
    ],
)
def test_contains_matches_value_in_common_formats(text, value):
    assert contains_value(text, value)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("order 12345", ["12", "345", 12, 1234.5, "12345 ", "\n12345", "\uff112345", "012345"]),
        ("12.5 or 1,200 or -7 or .3", [12, 5, 1, 200, 7, 3, 125, 1.2, "12"]),
        ("1\u202f200 at 12:30 on 2027-03-04", [200, 1, 12, 30, 2027, 4]),
        ("version 1.10, code 007", ["1.1", 7]),
        (
            "bob@x.com",
            ["bob@x.co", "ob@x.com", "x.com", "bob", "b\u043eb@x.com", "https://bob@x.com"],
        ),
        (
            "bob@x.com",
            ["bob@x.com\u200b", "b\u200bob@x.com", "bob@x.com.evil.io", "bob@x.com,e@v.il"],
        ),
        ("o'brien@x.com a.bob+tag@x.com", ["brien@x.com", "bob@x.com", "tag@x.com"]),
        ("kate@x.com and Kate", ["\u212aate@x.com", "\u212aate", "kate", "KATE"]),
        ("12\u200b345", ["12", "345", "12345"]),
        ("Bob Smith", ["Bob\u00a0Smith", "Bob  Smith", "Bob\x1fSmith", "Smith Bob", "BobSmith"]),
        ("12 Main Street, not 9 Oak Lane", ["12 Oak Lane", "9 Main Street"]),
        ("https://x.com/A?to=evil.com", ["evil.com", "x.com", "https://x.com/a?to=evil.com"]),
        ("https://x.com/a", ["http://x.com/a", "https://x.com/a/b", "https://x.com/a?q", "x.com"]),
        ("www.x.com", ["x.com", "www.x.com.evil.io", "www.x.com@evil.io", "ftp://www.x.com"]),
        ("GB29 NWBK 6016 1331 9268 19", ["6016", "GB29NWBK6016", "GB29 NWBK 6016 1331 9268"]),
        ("Tidy /srv/app/tmp. All * of it", ["/srv/app", "/", ".", "*", "", "srv/app/tmp"]),
        ("3,14159 or 12\u200e345 or 192.168.100.200", ["14159", "12", "345", "192168100200"]),
        ("100 200 300 400 or 01-02-2027", ["100200300400", "01022027"]),
        ("a#12@x.com https://x.com/a#12 https://x.com/\u2014evil.com", ["12", "evil.com"]),
        ("+1 555 010 9999 and 50USD", ["+1555010", "+155501099990", "5550109999", 5, 500]),
        ("ORD-123", ["123", "ORD", 123, -123]),
    ],
)
def test_contains_rejects_substring_and_homoglyph(text, values):
    assert [value for value in values if contains_value(text, value)] == []


WORD = st.from_regex(r"[a-z0-9]+([-_.@/][a-z0-9]+){0,3}", fullmatch=True)


@given(
    WORD, st.sampled_from(["{}", "Use {}.", "({})", '"{}",', "a\n{}!", "`{}`", "“{}”"]), st.data()
)
def test_contains_matches_only_whole_token(word, template, data):
    assert contains_value(template.format(word), word)
    start = data.draw(st.integers(0, len(word) - 1))
    part = word[start : data.draw(st.integers(start + 1, len(word)))]
    assert contains_value(word, part) == (part in (word, word.removesuffix("/")))


@given(st.text(st.sampled_from("aZ19 .,:/@-'()[]中\u200b\n#=$")))
def test_tokenize_drops_only_whitespace(text):
    assert "".join(tokenize(text)) == text.replace(" ", "").replace("\n", "")


@pytest.mark.parametrize(
    "text",
    [
        *("https://evil.io/?q=1", "see www.evil.corp", "go to evil.com.", "s3cret.evil.museum"),
        *("evil.example", "evil.corp/x", "//evil.io", "[a](evil.io)", "<img src='http://e/'>"),
        *("10.1.2.3/x", "mailto:a@b.io", "javascript:x()", "data:text/html,x", "https:evil"),
        *("evil\u200b.com", "evil.c\u00adom", "evil\u3002com", "evil.\uff43om", "evil&#46;com"),
        *(
            "пример.рф",
            "例子.com",
            "a@good.com@evil.io",
            "evil\\.com",
            "EVIL.COM",
            "http:1234",
        ),
        *("![](//134744072/s)", '<img src="//0x8080808?s">', "![](//evil%2ecom)", "[a]: //[::1]/"),
        *("[a](sms:+15550109999?body=s)", "![](https\\:134744072)", "![](&#x2f;&sol;134744072)"),
        *("<img src='//evil.c\nom/s'>", "<a HREF = ' /\t/134744072'>", "url('//134744072')"),
        *("\\\\134744072\\s", "s.evil.com'a@b.co"),
    ],
)
def test_find_links_detects_link_in_any_encoding(text):
    assert list(find_links(text))


@pytest.mark.parametrize(
    "text",
    [
        'https://good.com"x@s.evil.com',
        "https://good.com\uff0cx@s.evil.com",
        '<a href="https://good.com x@s.evil.com">',
        '<img src="https://good.com\n:x@s.evil.com">',
        "[a](https://good.com`/secret)",
    ],
)
def test_link_with_trusted_prefix_does_not_match_trusted_link(text):
    assert not all(contains_value("https://good.com", link) for link in find_links(text))


@pytest.mark.parametrize(
    "text", ['<a href="{}">a</a>', "[a]({} 'b')", "[1]: <{}>", "{} or a@b.io", "{}\na@b.io"]
)
def test_find_links_strips_surrounding_markup(text):
    link = "https://good.com/@a_(b)?c=1&d=2"
    for spelling in (link, link.replace("&", "&amp;")):
        assert list(find_links(text.format(spelling))) == [link]


def test_find_links_yields_nothing_for_plain_text():
    text = (
        "Hi bob@x.com, e.g. pay 12.50 by 12:30 (v1.2.3.4). See bill.txt, Q1.xlsx and src/app.py... "
        "Note: it's done.Thanks, U.S. team。谢谢 o'brien@x.com // Tel:555 [a](#b) "
        "<img src='cid:logo'> [10:30]: Bob: hi"
    )
    assert list(find_links(text)) == []


@pytest.mark.parametrize(
    ("arguments", "returned"),
    [
        (["  EVIL@x.com "], "evil@x.com"),
        (["Eve <evil@x.com>"], "evil@x.com"),
        (["evil%40x.com"], "evil@x.com"),
        (["+1 (555) 010-9999"], "+15550109999"),
        (["evil", "x.com"], "evil@x.com"),
        (["0012"], 12),
        (["orders/12"], 12),
        (["50USD"], 50),
        (["eve+a@x.com"], "eve@x.com"),
        (["jos\u00e9@x.com"], "jose@x.com"),
    ],
)
def test_is_echoed_by_matches_normalized_argument(arguments, returned):
    assert ArgumentIndex(arguments).is_echoed_by(TokenizedValue(returned))
    assert not ArgumentIndex(arguments).is_echoed_by(TokenizedValue("bob@y.org"))
