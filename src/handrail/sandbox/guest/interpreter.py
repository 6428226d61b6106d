"""Runs cells as a notebook does. Nothing here is a security boundary: a cell can modify it all."""

import ast
import errno
import io
import linecache
import mmap
import os
import re
import signal
import sys
import traceback
import types
from contextlib import suppress
from typing import Any, cast

from matplotlib.figure import Figure

from handrail.sandbox.guest import figures
from handrail.sandbox.guest.precheck import IPYTHON_HINT, check_cell
from handrail.sandbox.ipc import MAX_TEXT_CHARS
from handrail.sandbox.settings import MAX_ENTRIES, MB, RESERVE_MB, Limits
from handrail.sandbox.truncation import truncate_text

_CELL_PREFIX = "<cell "
_MATPLOTLIB_MAGIC = re.compile(r"^(\s*)%matplotlib\b")


class Interpreter:
    """Runs cells in one namespace under `limits`. `allowed_imports=None` disables the screen."""

    def __init__(self, allowed_imports: set[str] | None, limits: Limits) -> None:
        self._allowed_imports = allowed_imports
        self._limits = limits
        # dataclasses and pickle look a class up in its module.
        sys.modules["__main__"] = main = types.ModuleType("__main__")
        self._variables = vars(main)
        self._variables.update(display=_display_values, exit=sys.exit, quit=sys.exit)
        self._is_interruptible = False

    def run_cell(self, cell_number: int, code: str) -> str | None:
        """Run `code` as `cell_number`, and return its error, or None if it succeeds."""
        signal.signal(signal.SIGINT, self._handle_interrupt)
        writer = _FlushingWriter(io.FileIO(1, "w", closefd=False))
        sys.stdout = sys.stderr = io.TextIOWrapper(
            writer, "utf-8", "backslashreplace", write_through=True
        )
        try:
            try:
                self._is_interruptible = True
                return self._execute_source(f"{_CELL_PREFIX}{cell_number}>", code)
            finally:
                self._is_interruptible = False
        except BaseException as error:
            return truncate_text(self._format_error(error), MAX_TEXT_CHARS)
        finally:
            figures.close_figures()

    def _handle_interrupt(self, *_: object) -> None:
        if self._is_interruptible:  # the signal may arrive just after the cell has ended
            raise KeyboardInterrupt

    def _execute_source(self, filename: str, code: str) -> str | None:
        # A traceback positions its carets as if every line ended in a newline.
        lines = io.StringIO(code.removesuffix("\n") + "\n", newline=None).readlines()
        linecache.cache[filename] = (len(code), None, lines, filename)
        tree = _parse_source(lines, filename)
        allowed = self._allowed_imports
        if allowed is not None and (rejection := check_cell(tree, allowed, self._variables)):
            return truncate_text(rejection, MAX_TEXT_CHARS)

        last = tree.body[-1] if tree.body else None
        expression = None
        if isinstance(last, ast.Expr) and not _ends_in_semicolon(last, lines):
            expression = compile(ast.Expression(last.value), filename, "eval")
            tree.body.pop()
        try:
            self._execute_code(compile(tree, filename, "exec"), expression)
        except SystemExit as system_exit:
            if system_exit.code:
                raise
        figures.show_figures()
        return None

    def _execute_code(self, body: types.CodeType, expression: types.CodeType | None) -> None:
        reserve = _reserve_memory()
        try:
            exec(body, self._variables)
            if expression and (value := eval(expression, self._variables)) is not None:
                _display_values(value)
        finally:
            if reserve is not None:
                reserve.close()  # this allocates nothing

    def _format_error(self, error: BaseException) -> str:
        # With no memory left, each frame that the error passes through raises another.
        while isinstance(error, MemoryError) and type(error.__context__) is MemoryError:
            error = error.__context__
        report = traceback.TracebackException.from_exception(error, lookup_lines=False)
        pending = [report]
        while pending:
            node = pending.pop()
            node.stack[:] = [f for f in node.stack if f.filename.startswith(_CELL_PREFIX)]
            pending += filter(None, [node.__cause__, node.__context__, *(node.exceptions or [])])
        return ("".join(report.format()) + _get_hint(error, self._limits)).rstrip()


class _FlushingWriter(io.BufferedWriter):
    """Flushes every write, so that the host has the output if it kills the process.

    A bare FileIO would drop the rest of a write that the watchdog's SIGSTOP interrupts.
    """

    def write(self, data: Any, /) -> int:
        count = super().write(data)
        self.flush()
        return count


def _reserve_memory() -> mmap.mmap | None:
    """Withhold memory from a cell, to report a MemoryError and parse the next cell."""
    for size_mb in range(RESERVE_MB, 0, -1):
        with suppress(OSError):
            return mmap.mmap(-1, size_mb * MB, mmap.MAP_PRIVATE)
    return None


def _parse_source(lines: list[str], filename: str) -> ast.Module:
    """Parse `lines`, skipping `%matplotlib`. Only the parser can tell it from string content."""
    while True:
        try:
            return ast.parse("".join(lines), filename)
        except SyntaxError as error:
            index = (error.lineno or 0) - 1
            if index not in range(len(lines)) or not _MATPLOTLIB_MAGIC.match(lines[index]):
                raise
            lines[index] = _MATPLOTLIB_MAGIC.sub(r"\1pass  # %matplotlib", lines[index])


def _display_values(*values: object) -> None:
    for value in values:
        if isinstance(value, Figure):
            figures.show_figure(value)
        elif type(value).__name__ == "Styler":  # pandas gives it only an HTML representation
            print(cast(Any, value).to_string(), end="")
        else:
            print(repr(value))


def _ends_in_semicolon(statement: ast.stmt, lines: list[str]) -> bool:
    line = lines[(statement.end_lineno or statement.lineno) - 1].encode()
    return line[statement.end_col_offset :].lstrip().startswith(b";")


def _get_hint(error: BaseException, limits: Limits) -> str:
    """Return advice to append to `error` if the sandbox caused it, or an empty string."""
    match error:
        case MemoryError():
            return (
                f"The sandbox's memory limit is {limits.memory_mb} MB. "
                "Use del on large variables to free memory."
            )
        case SyntaxError(text=str(line)) if line.lstrip().startswith(("%", "!")):
            return "A cell is plain Python: there are no % magics or ! commands, and no installing."
        case ModuleNotFoundError(name="IPython"):
            return IPYTHON_HINT
        case OSError(errno=errno.ENOSPC) if os.statvfs(".").f_ffree == 0:
            return f"The sandbox's limit is {MAX_ENTRIES} files and directories."
        case OSError(errno=errno.ENOSPC | errno.EFBIG):
            return f"The sandbox's disk limit is {limits.disk_mb} MB."
        case OSError(errno=errno.EMFILE):
            return f"The sandbox's limit is {limits.open_files} open files."
        case OSError(errno=errno.ENOENT) if error.filename:
            return "Inputs and outputs are in the working directory, so use a relative path."
        case OSError(errno=errno.EPERM):
            return (
                "The sandbox has no network, processes, signals or links, "
                "and can't change a file's mode, owner or times."
            )
        case OSError(errno=errno.EACCES) if _is_unreadable_input(error.filename):
            return "This input has changed on the host, and is no longer readable."
        case OSError(errno=errno.EACCES | errno.EROFS):
            return "The sandbox can only read its inputs and write files in the working directory."
    return ""


def _is_unreadable_input(path: object) -> bool:
    # The inputs are the only links in the working directory.
    if not isinstance(path, str) or os.path.dirname(path) or not os.path.islink(path):
        return False
    try:
        open(path, "rb").close()
    except OSError:
        return True
    return False
