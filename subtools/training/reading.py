"""Reading an experiment's YAML file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from subtools.errors import UserError, located
from subtools.files import read_text
from subtools.options import read_conf

MOST_VALUES = 100_000


def read_values(path: Path, overrides: Sequence[str]) -> dict[str, Any]:
    """Read YAML, apply `key.sub=value` overrides, and take in the Kaldi option files that `conf` keys name."""
    values = _parse_yaml(read_text(path).replace("\xa0", " "), path)  # Web pages leave no-break spaces.
    if not isinstance(values, dict):
        raise UserError(f"{path}: expected `key: value` lines")
    if _names_another_network(overrides, values):
        values["network"] = {}  # The file's keys describe its own network.
    for override in overrides:
        _apply(override, values)
    if isinstance(frontend := values.get("frontend"), dict):
        values["frontend"] = {name: _with_conf(section, path) for name, section in frontend.items()}
    return values


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML lets a repeated key silently replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = []
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"duplicate key {key.value}", problem_mark=key.start_mark)
            seen.append(key.value)
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str, source: object) -> Any:
    try:
        values = yaml.load(text, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark and "\n" in text else ""
        raise UserError(f"{source}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None
    except (LookupError, AttributeError):
        raise UserError(f"{source}: not valid YAML: a value does not fit its !!tag") from None
    found = [values]
    for value in found:
        found += value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
        if len(found) > MOST_VALUES:
            raise UserError(f"{source}: over {MOST_VALUES:,} values; does an alias hold itself, or many others?")
    return values


def _names_another_network(overrides: Sequence[str], values: dict[str, Any]) -> bool:
    """Modules of the user's own all take the same keys, so they count as one."""
    if not isinstance(network := values.get("network"), dict):
        return False
    old = str(network.get("name", "xvector" if values.get("task") == "speaker" else "tdnnf"))
    names = [name.strip() for key, _, name in (one.partition("=") for one in overrides) if key == "network.name"]
    return any(name != old and not (":" in name and ":" in old) for name in names[-1:])


def _apply(override: str, values: Any) -> None:
    key, equals, text = override.partition("=")
    if not (key and equals):
        raise UserError(f"--set {override}: expected key.sub=value")
    *parents, last = (int(part) if part.isdecimal() else part for part in key.strip().split("."))
    try:
        for part in parents:
            if isinstance(values, dict) and values.get(part) is None:
                values[part] = {}
            values = values[part]
        values[last] = _parse_yaml(text, f"--set {override}")
    except (IndexError, TypeError):
        raise UserError(f"--set {override}: the config has no place for {key}") from None


def _with_conf(section: Any, config: Path) -> Any:
    """The section's own keys override the file's. The file is looked for in the config's recipe, then here."""
    if not (isinstance(section, dict) and "conf" in section):
        return section
    conf = Path(str(section.pop("conf")))
    in_recipe = config.absolute().parent.parent / conf
    with located(config):
        return read_conf(in_recipe if in_recipe.exists() else conf) | section
