"""A YAML file as a tree of text that remembers its lines. Scalars stay text: `1:30` is not 90."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn, TypeVar

import yaml

MAX_BYTES = 256 * 1024
MAX_VALUES = 100_000
MAX_DEPTH = 32
_MERGE = "tag:yaml.org,2002:merge"
_NULL = "tag:yaml.org,2002:null"
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

T = TypeVar("T")


class ConfigError(Exception):
    """One or more mistakes, a line of text each."""


class Mistakes(list[str]):
    """Collects mistakes, so that one run shows them all."""

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self.extend(line for line in str(error).splitlines() if line not in self)

    def raise_any(self) -> None:
        if self:
            raise ConfigError("\n".join(self))


@dataclass(frozen=True)
class Value:
    file: str
    line: int
    key: str
    content: "str | list[Value] | dict[str, Value] | None"

    def refuse(self, message: str) -> NoReturn:
        key = self.key if self.key.isprintable() else repr(self.key)
        raise ConfigError(f"{self.file}:{self.line}: {key + ': ' if key else ''}{message}")

    @property
    def text(self) -> str:
        if isinstance(self.content, list | dict):
            self.refuse("expected one value. Put it in quotes if it starts with { or [, or holds ': '")
        if not self.content or not self.content.strip() or "\0" in self.content:
            self.refuse("has no value. Give it one, or remove the line")
        return self.content

    def parsed(self, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.text.strip())
        except ValueError as error:
            self.refuse(str(error))

    def choice(self, choices: Collection[str]) -> str:
        word = self.text.strip().lower()
        if word not in choices:
            self.refuse(f"{self.text!r} is unknown. {_suggest(word, choices)}")
        return word

    def boolean(self) -> bool:
        word = self.text.strip().lower()
        if word not in _BOOLEANS:
            self.refuse(f"{self.text!r} is neither true nor false. Write one of the two")
        return _BOOLEANS[word]

    @property
    def is_off(self) -> bool:
        return isinstance(self.content, str) and _BOOLEANS.get(self.content.strip().lower()) is False

    def items(self) -> "list[Value]":
        """The entries of a list; anything else counts as a list of one."""
        return self.content if isinstance(self.content, list) else [self]

    def mapping(self, keys: Collection[str] | None = None) -> "dict[str, Value]":
        if not isinstance(self.content, dict):
            self.refuse("expected `key: value` lines, indented, with a space after each colon")
        mistakes = Mistakes()
        for key, value in self.content.items():
            if keys is not None and key not in keys:
                with mistakes.noted():
                    value.refuse(f"unknown key. {_suggest(key, keys)}")
        mistakes.raise_any()
        return self.content


def _suggest(word: str, choices: Collection[str]) -> str:
    from difflib import get_close_matches  # imported late, to save memory while the config is valid

    close = get_close_matches(word.lower(), choices, 1, 0.75)
    return f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(choices)}"


class _ShallowLoader(yaml.SafeLoader):
    """Refuses deep nesting early, since PyYAML's time for each token grows with the number of open brackets."""

    def fetch_flow_collection_start(self, token_class: type[yaml.Token]) -> None:
        if self.flow_level > MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(token_class)


def read_document(file: str, data: bytes) -> Value:
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{file}: larger than {MAX_BYTES // 1024} KiB. Move shared keys to `defaults`")
    try:
        # Text copied from a web page is indented with no-break spaces.
        root = yaml.compose(data.replace("\N{NO-BREAK SPACE}".encode(), b" "), _ShallowLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{file}:{line}: not valid YAML: {_explain(error)}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise ConfigError(f"{file}:{line}: not text ({error.reason}). Save the file as UTF-8") from None
    except (ValueError, OverflowError):  # PyYAML lets these through for an escape such as "\UFFFFFFFF"
        raise ConfigError(f"{file}: not valid YAML: a backslash in double quotes. Use single quotes") from None
    except RecursionError:
        raise ConfigError(f"{file}: nested more than {MAX_DEPTH} deep. Flatten it") from None
    if root is None:
        raise ConfigError(f"{file}:1: the file is empty. It needs at least `pools:` with one pool")
    return _Expander(file).expand(root, "", root.start_mark.line + 1, 0)


def _explain(error: yaml.MarkedYAMLError) -> str:
    problem = " ".join(filter(None, (error.context, error.problem)))
    if "'\\t'" in problem:
        return "a tab. Use spaces"
    if "escape" in problem:
        return "a backslash in double quotes. Put the value in single quotes"
    if "single document" in problem:
        return "a second document. Remove the `---` line"
    began = f" (from line {error.context_mark.line + 1})" if error.context_mark else ""
    return re.sub(r"\s+", " ", f"{problem}{began}. Check the indentation, brackets and quotes")


class _Expander:
    """Follows aliases and merge keys, within limits, since a few aliases can stand for billions of values."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.values = 0

    def expand(self, node: yaml.Node, key: str, line: int, depth: int) -> Value:
        self.values += 1
        here = Value(self.file, line, key, None)
        if self.values > MAX_VALUES:
            here.refuse(f"aliases expand to more than {MAX_VALUES:,} values. Use fewer")
        if depth > MAX_DEPTH:
            here.refuse(f"nested more than {MAX_DEPTH} deep. Is an alias used inside its own anchor?")
        if isinstance(node, yaml.MappingNode):
            return Value(self.file, line, key, self._entries(node, key, depth + 1))
        if isinstance(node, yaml.SequenceNode):
            items = [self.expand(item, key, item.start_mark.line + 1, depth + 1) for item in node.value]
            return Value(self.file, line, key, items)
        return here if node.tag == _NULL else Value(self.file, line, key, node.value)

    def _entries(self, node: yaml.MappingNode, key: str, depth: int) -> dict[str, Value]:
        own: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        for name_node, value_node in node.value:
            line = name_node.start_mark.line + 1
            if name_node.tag == _MERGE:
                for source in self.expand(value_node, key, line, depth).items():
                    merged |= {name: value for name, value in source.mapping().items() if name not in merged}
                continue
            name = self.expand(name_node, key, line, depth).text
            value = self.expand(value_node, f"{key}.{name}" if key else name, line, depth)
            if name in own:
                value.refuse(f"repeats the key of line {own[name].line}. Keep one of the two")
            own[name] = value
        return merged | own
