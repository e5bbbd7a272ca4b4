"""The settings file and the templates beside it, and errors that point into them."""

import difflib
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from listener.config.schema import TemplateFile
from listener.errors import Problem

Location = tuple[str, ...]
MAX_BYTES = 2**20
MAX_DEPTH = 50


class SettingsFile:
    """With no path, it is an empty file."""

    def __init__(self, path: str | None) -> None:
        self.path = Path(path or "")
        self.text = _read(self.path) if path else ""
        try:
            self.data: dict[str, Any] = tomllib.loads(self.text)
            if _depth(self.data) > MAX_DEPTH:
                raise RecursionError
        except RecursionError:
            raise Problem(f"{path} nests more than {MAX_DEPTH} levels deep. Flatten it.") from None
        except ValueError as error:
            raise Problem(f"{path} is not valid TOML: {error}. {self._hint(error)}") from None

    def problem(self, at: Location, rule: str) -> Problem:
        line = self._line(at)
        place = f"{self.path}, line {line}: " if line else ""
        return Problem(f"{place}{'.'.join(at)} {rule}{'' if rule.endswith('?') else '.'}")

    def with_templates(self, body: Any, at: Location) -> Any:
        if isinstance(body, list):
            return [self.with_templates(item, at) for item in body]
        if not isinstance(body, dict):
            return body
        if "template_file" not in body:
            return {name: self.with_templates(item, (*at, name)) for name, item in body.items()}
        name = body["template_file"]
        if len(body) > 1 or not isinstance(name, str):
            raise self.problem(at, 'must be just { template_file = "NAME" }')
        try:
            return TemplateFile(name, _read(self.path.parent / name))
        except Problem as problem:
            raise self.problem(at, f"names a bad file: {problem}".rstrip(".")) from None

    def _line(self, at: Location) -> int | None:
        """tomllib keeps no positions, so this looks for each key after the one before."""
        text, position, found = re.sub(r"(?m)^\s*#.*", _blank, self.text), 0, None
        for key in at:
            pattern = rf"""(?m)(?:^|[\[.{{,])[ \t]*["']?({re.escape(key)})["']?[ \t]*(?=[=.\]])"""
            if not (found := re.compile(pattern).search(text, position)):
                return None
            position = found.end()
        return text.count("\n", 0, found.start(1)) + 1 if found else None

    def _hint(self, error: ValueError) -> str:
        number = re.search(r"line (\d+)", str(error))
        line = self.text.split("\n")[int(number[1]) - 1] if number else ""
        for pattern, hint in [
            ("[\u2018\u2019\u201c\u201d]", "Replace the curly quotes with straight ones."),
            ("[\u00a0\u200b\u3000\ufeff]", "Retype the line: it holds an invisible character."),
            (r"[{,]\s*\$\w+\s*[=:]", 'Quote operators, as in { "$gt" = 0 }.'),
            (r"\{[^}]*$", "A { table } must fit on one line. Use a [section] for a long one."),
            (r"^\s*[\w\"-]+\s*:", "Write name = value, not name: value."),
            (r"=\s*[\d.]+\s*[a-z]+\s*$", "Times are plain numbers of seconds."),
            (r"=\s*[^\s\"'\[{\d]", 'Put text in "quotes".'),
        ]:
            if re.search(pattern, line):
                return hint
        return "Correct that line."


def suggestion(word: str, choices: Iterable[str]) -> str:
    known = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {known[close[0]]}?" if close else "Remove it"


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Problem(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Problem(f"{path}, line {line}: the text is not UTF-8. Save it as UTF-8.") from None
    if len(text) > MAX_BYTES:
        raise Problem(f"{path} is larger than the limit of 1 MB. Check the path.")
    return text


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _blank(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n")
