"""Typed options, from Kaldi's `--name=value` files or from YAML, with errors that name the key."""

import difflib
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from subtools.errors import UserError
from subtools.files import read_text


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: object, source: object, flags: bool = False) -> Self:
        """Validate `values`. With `flags`, an error spells its key as Kaldi's option."""
        try:
            return cls.model_validate(values)
        except ValidationError as errors:
            raise UserError(f"{source}: {_explain(cls, values, errors.errors()[0], flags)}") from None

    @classmethod
    def from_conf(cls, conf: Path | None, flags: Iterable[str] = ()) -> Self:
        """Read a Kaldi option file, if there is one; `flags` from the command line override it."""
        values = (read_conf(conf) if conf else {}) | dict(parse_flag(flag, "command line") for flag in flags)
        return cls.parse(values, conf or "command line", flags=True)


def read_conf(path: Path) -> dict[str, str]:
    """The `--name=value` lines of a Kaldi option file, with underscores in the names."""
    lines = (line.partition("#")[0].strip() for line in read_text(path).split("\n"))
    return dict(parse_flag(line, f"{path}:{number}") for number, line in enumerate(lines, 1) if line)


def read_flags(path: Path) -> dict[str, str]:
    """Likewise for files such as cmvn_opts, which Kaldi's scripts paste into a command line."""
    lines = (line.partition("#")[0] for line in read_text(path).replace("--config ", "--config=").split("\n"))
    return dict(parse_flag(word, str(path)) for line in lines for word in line.split())


def parse_flag(flag: str, where: str) -> tuple[str, str]:
    name, equals, value = flag.partition("=")
    if not name.startswith("--") or len(name.split()) != 1:
        raise UserError(f"{where}: expected --name=value, found {flag!r}")
    return name[2:].strip().replace("-", "_").lower(), value.strip() if equals else "true"


def _explain(model: type[BaseModel], values: Any, error: Mapping[str, Any], flags: bool) -> str:
    def spell(key: str) -> str:
        return "--" + key.replace("_", "-") if flags else key

    # pydantic's path also holds the tags of unions, which the user did not write.
    path = []
    for part in error["loc"]:
        if part in (range(len(values)) if isinstance(values, list) else values if isinstance(values, dict) else ()):
            path.append(str(part))
            values = values[part]
    key = spell(".".join(path))
    if error["type"] == "extra_forbidden":
        known = {name for section in _sections(model, path[:-1]) for name in section.model_fields} - {path[-1]}
        hint = "".join(f"; did you mean {spell(name)}?" for name in difflib.get_close_matches(path[-1], known, 1))
        if not hint and known and not flags:
            hint = f"; the keys there are {', '.join(sorted(known))}"
        return f"unknown {'option' if flags else 'key'} {key}{hint}"
    if error["type"] == "missing" and isinstance(values, list):
        return f"{key} is {values}, which has too few values"
    if error["type"] == "missing":
        return f"missing key {'.'.join([*path, error['loc'][-1]])}"
    if error["type"] == "value_error":
        return (f"{key}: " if path else "") + str(error["ctx"]["error"])
    return f"{key if path else 'the top level'} is {error['input']!r}: {error['msg'][0].lower()}{error['msg'][1:]}"


def _sections(annotation: Any, path: list[str]) -> Iterator[type[BaseModel]]:
    """The models that may stand at `path` below a type."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        for argument in typing.get_args(annotation):
            yield from _sections(argument, path)
    elif not (keys := [key for key in path if not key.isdigit()]):
        yield annotation
    elif field := annotation.model_fields.get(keys[0]):
        yield from _sections(field.annotation, keys[1:])
