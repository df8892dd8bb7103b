"""Text files as editors, Windows and the clipboard leave them."""

import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path

from fabricsim.errors import ScenarioError
from fabricsim.text.names import quoted, suggest

MAX_FILE_BYTES = 32 * 2**20

# It accepts any bytes, so the library never goes on to guess with whichever detector happens to be installed.
_NOT_TEXT = "latin-1"
_INVISIBLE = re.compile("[\ufeff\u200b\u2060\x0c\x1a]")
_WIDE_SPACE = re.compile("[\xa0\u2000-\u200a\u202f\u3000]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_PROMPT_LINE = re.compile(
    r"^(?:```.*|(?:\(\S{1,40}\) )?(?:\[?[\w.-]{1,64}@.{1,200}?[$#%>]|PS .{1,200}?>|[$%❯➜])(?: |$))(.*)", re.MULTILINE
)

# The library warns of undecodable characters whenever a file is empty.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def read_text(path: Path, limit_bytes: int = MAX_FILE_BYTES) -> str:
    """Return a file's text with plain spaces and line ends, whatever its encoding."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit_bytes + 1)
    except FileNotFoundError:
        raise ScenarioError(f"no such file. {_neighbours(path)}".strip(), origin=str(path)) from None
    except (OSError, ValueError) as error:
        raise ScenarioError(f"cannot read it: {getattr(error, 'strerror', error)}.", origin=str(path)) from None
    if len(raw) > limit_bytes:
        raise ScenarioError(f"the file is past the limit of {limit_bytes // 2**20} MiB.", origin=str(path))
    return decode_text(raw, str(path))


def decode_text(raw: bytes, origin: str) -> str:
    """Turn UTF-8, UTF-16, UTF-32 or Windows-1252 into text with plain spaces and line ends.

    Encodings are tried in a fixed order, because statistical detectors misread short files and those with a single µ.
    """
    from bs4 import UnicodeDammit  # slow to import, and a scenario from Python needs none of it

    decoded = UnicodeDammit(raw, user_encodings=[json.detect_encoding(raw), "cp1252", _NOT_TEXT])
    if decoded.unicode_markup is None or decoded.original_encoding == _NOT_TEXT:
        raise ScenarioError("this is not a text file. Save it as plain text in UTF-8.", origin=origin)
    text = re.sub(r"\r+\n|\r", "\n", decoded.unicode_markup)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        message = f"this is not a text file: line {line} has a NUL byte. Save it as plain text in UTF-8."
        raise ScenarioError(message, origin=origin)
    return _WIDE_SPACE.sub(" ", _INVISIBLE.sub("", text))


def without_prompts(text: str, keep_commands: bool = False) -> str:
    """Replace shell prompts and code fences with empty lines, or with their commands, so that line numbers hold."""
    return _PROMPT_LINE.sub(r"\1" if keep_commands else "", text)


def without_fences(text: str) -> str:
    """Replace code fences with empty lines, in a table whose rows might look like prompts."""
    return re.sub(r"(?m)^```.*", "", text) if "```" in text else text


def check_characters(data: object) -> None:
    """Refuse half a surrogate pair in any text of nested lists and mappings, since no file or page can hold one."""
    waiting, seen = [data], set()
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            if not value.isascii() and _SURROGATE.search(value):
                raise ScenarioError(f"{quoted(value)} holds half a character, such as the escape \\ud800. Remove it.")
        elif isinstance(value, list | tuple | Mapping) and id(value) not in seen:
            seen.add(id(value))
            waiting += [*value, *value.values()] if isinstance(value, Mapping) else value


def whole_characters(text: str) -> str:
    """Return the text with surrogate pairs joined, and a replacement character for any half that is left."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _neighbours(path: Path) -> str:
    similar = sorted(other.name for other in path.parent.glob("*") if path.suffix and other.suffix == path.suffix)
    return suggest(path.name, similar) if 0 < len(similar) <= 30 else ""
