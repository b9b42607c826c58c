"""The manual's links lead somewhere, and its tables have every key of a config, with its true default."""

import re
import typing
from collections import defaultdict

import pytest
import yaml
from docs.pages import PAGES, name, prose
from helpers import ROOT
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from subtools.asr.config import AsrConfig
from subtools.speaker.config import SpeakerConfig


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", (ROOT / "README.md").read_text(), re.M)
    assert sorted(listed) == sorted(map(name, ROOT.glob("docs/*.md")))


def sections(annotation, key):
    """The models that may stand at a key. N is a list's item."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield key, annotation
    for argument in typing.get_args(annotation):
        yield from sections(argument, key + "N." * (typing.get_origin(annotation) is tuple))


def fields(model, prefix=""):
    """Every key below a model: its name, whether it is a section, and its field."""
    for key, field in model.model_fields.items():
        below = list(sections(field.annotation, f"{prefix}{key}."))
        if not field.exclude:
            yield prefix + key, bool(below), field
        for inner, section in below:
            yield from fields(section, inner)


def documented():
    """Each key of a table whose first heading is "Key" or "Key of `section`", and what stands as its default."""
    for table in re.findall(r"^\| Key.*\n(?:\|.*\n)+", prose(ROOT / "docs/configuration.md"), re.M):
        heading, _, *rows = ([cell.strip() for cell in row.split("|")[1:]] for row in table.splitlines())
        prefix = "".join(f"{section}." for section in re.findall("`(.*?)`", heading[0]))
        for keys, default, *_ in rows:
            if keys := re.findall("`(.*?)`", keys) * (not keys.startswith("**")):
                defaults = re.findall(r"`.*?`|[^ ,][^,]*", default)
                yield from zip(
                    (prefix + key for key in keys), defaults if len(defaults) == len(keys) else [default] * 9
                )


def test_every_key_is_documented_with_its_default():
    real, leaves = defaultdict(list), set()
    for key, is_section, field in (*fields(SpeakerConfig), *fields(AsrConfig)):
        key = key.replace("frontend.ivectors.train.cmvn.", "frontend.cmvn.")  # One row refers to those.
        real[key].append(None if field.is_required() else to_jsonable_python(field.default))
        leaves |= set() if is_section else {key}
    rows = list(documented())
    assert not leaves - dict(rows).keys(), "add these to docs/configuration.md"
    assert not dict(rows).keys() - real.keys(), "remove these from docs/configuration.md"
    literal = [
        (key, text) for key, text in rows if key in leaves and re.fullmatch(r"`[^`]*`|-?[\d.]+|true|false|none", text)
    ]
    assert len(literal) > len(leaves) * 0.8
    for key, text in literal:
        assert (None if text == "none" else yaml.safe_load(text.strip("`"))) in real[key], key
