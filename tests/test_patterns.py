import re
from pathlib import Path

import handrail


def test_source_has_no_possessive_group_quantifier():
    """Early releases of Python 3.11, such as Debian 12's, match those wrongly. Use (?>...)."""
    possessive = re.compile(r"(?<![\\(])\)(?:[*+?]|\{+[0-9,]+\}+)\+")
    assert possessive.search(r"(?:a|b)++")
    sources = Path(handrail.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if possessive.search(path.read_text())] == []
