"""How custom_asr finds transcripts, and what it makes of their spelling."""

import runpy
from pathlib import Path

import pytest
from helpers import ROOT, table
from hypothesis import given
from hypothesis import strategies as st
from recipes.test_asr_recipes import make_recordings
from recipes.test_recipes import copy_recipe, run_sh

from subtools.errors import UserError

plain_texts = runpy.run_path(ROOT / "egs/custom_asr/local/spelling.py")["plain_texts"]
read_metadata = runpy.run_path(ROOT / "egs/custom_asr/local/transcripts.py")["read_metadata"]


def plain(text, lexicon=()):
    return plain_texts([{"utt": text}], lexicon)[0]["utt"]


@pytest.mark.parametrize(
    ("text", "lexicon", "expected"),
    [
        ("\u201cWell,\u201d she said\u2014it\u2019s twenty-one...", (), "well she said it's twenty-one"),
        ("IT'S ALL CAPITALS <noise>", (), "IT'S ALL CAPITALS <noise>"),
        ("Yes [LAUGHTER], 3.5% & more", (), "yes [LAUGHTER] 3.5% & more"),
        ("你好\uff0c世界。", (), "你好 世界"),
        ("हिंदी में-है।", (), "हिंदी में-है"),
        ("Mr. Smith, 'em!", {"MR", "SMITH"}, "MR SMITH em"),
        ("Essen essen a. th- Da.", {"Essen", "essen", "a.", "th-", "da"}, "Essen essen a. th- da"),
        ("Mr. A. (U.S.), get \u2019em.", {"MR.", "A", "A.", "U.S.", "GET", "'EM", "EM"}, "MR. A. U.S. GET 'EM"),
        ("Come In.", {"come", "in", "in."}, "come in"),
        ("\u0130ki Irmak, iki \u0131rmak", (), "iki \u0131rmak iki \u0131rmak"),
        ("I think it is in \u0130zmir, I insist", (), "i think it is in izmir i insist"),
        ("O\u2018zbek \u2018tili\u2019", (), "o'zbek tili"),
    ],
)
def test_spelling(text, lexicon, expected):
    assert plain(text, lexicon) == expected


@given(st.text("aB1 .,'-\u2019é%"))
def test_no_letter_is_lost_and_a_second_pass_changes_nothing(text):
    once = plain(text)
    assert [*filter(str.isalnum, once.lower())] == [*filter(str.isalnum, text.lower())] and plain(once) == once


@pytest.mark.parametrize(
    "content",
    [
        'File Name,Transcription\nwavs/a.wav,"Yes, ""no"""\nwavs/b.wav,\n',
        '\ufeffText;Path\r\n\r\n"Yes, ""no""";.\\wavs\\a.wav\r\n;\r\n',
        'path\tup_votes\tsentence\nwavs/a.wav\t2\tYes, "no"',
        'wavs/a.wav|"1|Yes, "no"\n',
    ],
)
def test_metadata_as_people_save_it(content):
    Path("metadata.csv").write_bytes(content.encode())
    assert read_metadata(Path("metadata.csv")) == {"wavs/a.wav": ('Yes, "no"', "")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", ":1: expected a header"),
        ("a.wav,yes\n", ":1: expected a header"),
        ("file,text\na.wav,yes, no\n", ":2: has 3 fields"),
        ('file,text\na.wav,"yes\nb.wav,no\n', "unexpected end"),
        ("file,text\na.wav,yes\n./a.wav,no\n", ":3: a.wav is listed twice"),
    ],
)
def test_bad_metadata(content, message):
    Path("metadata.csv").write_text(content)
    with pytest.raises(UserError, match=message):
        read_metadata(Path("metadata.csv"))


def test_a_spreadsheet_gives_words_and_speakers(tmp_path):
    recipe = copy_recipe("custom_asr", tmp_path / "recipe")
    make_recordings(Path("corpus"), speakers=1, takes=12)
    for file in Path("corpus").glob("*/*.txt"):
        file.unlink()
    rows = "".join(f'person 0/take {take}.flac,"Ab, dc.",Ann {take % 6}\n' for take in range(12))
    Path("corpus/metadata.csv").write_text("file_name,text,speaker\n" + rows)
    assert "is now 'ab dc'" in run_sh(recipe, "--corpus", "corpus/../corpus", "--endstage", 0).stderr
    assert set(table(recipe / "data/test/text").values()) == {"ab dc"}
    assert len(table(recipe / "data/train/spk2utt")) == 4 and ".." not in (recipe / "data/test/wav.scp").read_text()
    run_sh(recipe, "--corpus", "corpus", "--endstage", 0, "--verbatim")
    assert set(table(recipe / "data/test/text").values()) == {"Ab, dc."}


def test_accents_as_macos_stores_them():
    Path("text").write_text("caf\u00e9 one\n")
    transcripts = runpy.run_path(ROOT / "egs/custom_asr/local/transcripts.py")["Transcripts"](Path.cwd())
    assert transcripts.of("cafe\u0301", Path("cafe\u0301.wav").absolute()).text == "one"
