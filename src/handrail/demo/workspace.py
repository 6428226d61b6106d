"""The demo's directory, which has the policy, the databases, and the shop's URL and token."""

import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import resources
from itertools import count
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from handrail import HandrailError
from handrail.demo.shop import Shop


class LinePrinter(Protocol):
    """Prints one `line` of the demo's output, optionally in `bold`."""

    def __call__(self, line: str = "", *, bold: bool = False) -> None: ...


def print_heading(heading: str, print_line: LinePrinter) -> None:
    """Call `print_line` with an empty line, and then with `heading` in bold."""
    print_line()
    print_line(heading, bold=True)


def create_directory(directory: Path | None) -> Path:
    """Copy the demo's files to `directory`, or to a new one, and return its path.

    Raises `HandrailError` if it is not writable, or not empty: its files may have been edited.
    """
    if directory is None:
        candidates = (Path("handrail-demo" + (f"-{n}" if n > 1 else "")) for n in count(1))
        directory = next(name for name in candidates if not name.exists())
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.iterdir()):
            raise HandrailError(f"{directory} is not empty. Name a new directory with --dir.")
        for name in ("handrail.yaml", "script.yaml"):
            (directory / name).write_bytes((resources.files("handrail.demo") / name).read_bytes())
    except OSError as error:
        raise HandrailError(f"Can't write {directory}: {error.strerror}. Use --dir.") from None
    return directory


@contextmanager
def start_shop(directory: Path) -> Iterator[Shop]:
    """Yield a running shop, whose URL and token go to `os.environ` and `directory/shop.env`."""
    with Shop(directory / "shop.db", secrets.token_urlsafe(24)) as shop:
        variables = {"SHOP_URL": shop.url, "SHOP_TOKEN": shop.token}
        env_file = directory / "shop.env"
        env_file.touch(0o600)
        env_file.write_text("".join(f"export {key}={value}\n" for key, value in variables.items()))
        os.environ.update(variables)
        yield shop


def serve_shop(directory: Path, print_line: LinePrinter) -> None:
    """Serve the shop in `directory` until interrupted. Raises `HandrailError` if it can't start."""
    env_file = directory / "shop.env"
    try:
        lines = env_file.read_text().splitlines()
        variables = dict(line.removeprefix("export ").split("=", 1) for line in lines)
        url, token = variables["SHOP_URL"], variables["SHOP_TOKEN"]
    except (OSError, ValueError, KeyError):
        raise HandrailError(f"{env_file} is missing or invalid. Run `handrail demo`.") from None
    try:
        shop = Shop(directory / "shop.db", token, urlsplit(url).port or 0)
    except OSError as error:
        raise HandrailError(f"{url}: {error.strerror}. Set another port in shop.env.") from None
    with shop, suppress(KeyboardInterrupt):
        print_line(f"The shop is open at {shop.url}")
        threading.Event().wait()
