"""Through the scripts in utils/ where they add anything, and otherwise through the command."""

from pathlib import Path

import pytest
import soundfile
from helpers import RATE, make_data, refused, script, snapshot, subtools, table, voice, write
from hypothesis import given
from hypothesis import strategies as st

from subtools.data.directory import DataDir

MESSES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text.replace("\ns1", "\n\ufeffs1"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "blanks": lambda text: "\n" + text.replace("\n", "  \n\n"),
    "no final newline": str.rstrip,
    "any order": lambda text: "".join(reversed(text.splitlines(keepends=True))),
    "wide spaces": lambda text: text.replace("é ", "é\u00a0").replace("ü ", "ü\u3000"),
}


@pytest.mark.parametrize("mess", MESSES.values(), ids=MESSES)
def test_tables_as_people_save_them(data, mess):
    write(data / "text", {utt: "" if utt == "s1-0" else "é ü 语" for utt in table(data / "utt2spk")})
    subtools("data", "fix", data)
    clean = snapshot(data)
    for name, content in clean.items():
        (data / name).write_bytes(mess(content.decode()).encode())
    messy = snapshot(data)
    assert "6 utterances of 3 speakers" in subtools("data", "validate", data)
    subtools("data", "fix", data)
    assert snapshot(data) == clean
    assert all((data / ".backup" / name).read_bytes() == messy[name] for name in clean if messy[name] != clean[name])


def append(path, content):
    path.write_bytes((path.read_bytes() if path.exists() else b"") + content)


@pytest.mark.parametrize(
    ("name", "addition", "message"),
    [
        ("utt2spk", b"s0-0 s1\n", "utt2spk:7: duplicate id s0-0"),
        ("utt2spk", b"new a b\n", "utt2spk:7: expected 2 fields, found 3"),
        ("utt2spk", b"new s1\n", "utt2spk: the other tables do not have utterance new"),
        ("utt2spk", b"caf\xe9 s1\n", "utt2spk:7: not UTF-8"),
        ("wav.scp", b"new\n", "wav.scp:7: nothing follows"),
        ("wav.scp", b"new x.wav\n", "utt2spk: no line for utterance new"),
        ("text", b"s0-0 hello\n", "text: no line for utterance s0-1"),
        ("spk2utt", b"s0 s0-0\n", "does not match utt2spk"),
        ("spk2gender", b"s0 m\ns1 f\ns2 x\n", "not m or f"),
    ],
)
def test_validate_names_the_fault(data, name, addition, message):
    append(data / name, addition)
    assert message in refused("data", "validate", data)


def test_validate_opens_the_audio(data):
    wav = Path(table(data / "wav.scp")["s1-1"])
    wav.write_bytes(wav.read_bytes()[:-100])
    assert f"wav.scp: s1-1: {wav}: truncated" in refused("data", "validate", data)


def test_validate_has_kaldis_requirements(data):
    assert "feats.scp: no such file" in script("utils/validate_data_dir.sh", data, status=1).stderr
    script("utils/validate_data_dir.sh", "--no-feats", "--no-text", "--no-spk-sort", data)


def test_leftovers_from_other_audio(data):
    subtools("feats", "mfcc", data)
    subtools("data", "validate", data)
    wav = table(data / "wav.scp")["s0-0"]
    soundfile.write(wav, voice(1, seed=99), RATE)
    assert "feats.scp: s0-0 is left over from other audio" in refused("data", "validate", data)
    soundfile.write(wav, voice(2), RATE)
    assert "utt2dur: s0-0 has 1.00 s, but its audio lasts 2.00 s" in refused("data", "validate", data)
    (data / "utt2dur").unlink()
    assert "feats.scp: s0-0 is left over from other audio" in refused("data", "validate", data)


def test_fix_says_what_it_drops_and_keeps_every_backup(data):
    utts = list(table(data / "utt2spk"))
    original = (data / "wav.scp").read_bytes()
    write(data / "text", dict.fromkeys(utts[2:], "hi"))
    write(data / "spk2gender", {"s0": "m", "s1": "f", "s2": "f"})
    write(data / "ages", {"s0": 1, "s1": 2, "s2": 3})
    report = script("utils/fix_data_dir.sh", "--spk-extra-files", "ages", data).stderr
    assert "dropped 2 not in text (s0-0, s0-1)" in report
    assert list(table(data / "wav.scp")) == utts[2:]
    assert (
        list(table(data / "ages")) == list(table(data / "spk2gender")) == list(table(data / "spk2utt")) == ["s1", "s2"]
    )
    write(data / "text", dict.fromkeys(utts[3:], "hi"))
    subtools("data", "fix", data)
    assert original in snapshot(data / ".backup").values()


def test_fix_does_not_drop_most_utterances(data):
    write(data / "text", {"s0-0": "hi"})
    before = snapshot(data)
    assert "over half" in refused("data", "fix", data)
    assert snapshot(data) == before


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--first", "data", 2], "s0-0 s0-1"),
        (["--last", "data", 1], "s2-1"),
        (["--shortest", "data", 3], "s0-0 s1-0 s2-0"),
        (["--per-spk", "data", 1], "s0-0 s1-0 s2-0"),
        (["data", 3], "s1-0 s1-1 s2-1"),
        (["--spk-list", "list", "data"], "s1-0 s1-1"),
        (["--utt-list", "list", "data"], "s2-0"),
    ],
)
def test_subset(data, arguments, expected):
    Path("list").write_text("s1 more\ns2-0\n")
    script("utils/subset_data_dir.sh", *arguments, "part")
    assert list(table("part/wav.scp")) == list(table("part/utt2spk")) == expected.split()


def test_subset_by_speakers_and_its_refusals(data):
    subtools("data", "subset", "--speakers", data, 3, "part")
    assert [len(utts.split()) for utts in table("part/spk2utt").values()] == [2, 2]
    assert "it has 6" in refused("data", "subset", data, 7, "part")
    assert "another folder" in refused("data", "subset", data, 2, "data/../data")


def test_copy_and_combine(data):
    subtools("feats", "mfcc", data)
    write("copy/text", {"mine": "keep me"})
    script("utils/copy_data_dir.sh", "--utt-prefix", "x-", "--spk-prefix=x-", data, "copy")
    assert table("copy/utt2spk")["x-s0-0"] == "x-s0"
    assert table("copy/.backup/text") == {"mine": "keep me"}

    write("cut/wav.scp", {"call": table(data / "wav.scp")["s0-0"]})
    write("cut/segments", {"a": "call 0 0.5", "b": "call 0.5 1"})
    write("cut/utt2spk", {"a": "z", "b": "y"})
    report = script("utils/combine_data.sh", "--skip-fix", "false", "all", data, "copy", "cut").stderr
    assert "leaving out feats.scp" in report
    assert "14 utterances of 8 speakers" in subtools("data", "validate", "all")
    assert table("all/utt2uniq")["x-s0-0"] == table("all/utt2uniq")["s0-0"] == "s0-0"
    assert "differ for s0-0" in refused("data", "combine", "clash", data, make_data(Path("other").absolute()))
    assert not Path("clash").exists()


def test_split(data):
    script("utils/split_data.sh", data, 3)
    assert [list(table(data / f"split3/{n}/spk2utt")) for n in (1, 2, 3)] == [["s0"], ["s1"], ["s2"]]
    script("utils/split_data.sh", "--per-utt", data, 6)
    assert list(table(data / "split6utt/6/wav.scp")) == ["s2-1"]
    assert "4 parts from 3 speakers" in refused("data", "split", data, 4)


@pytest.mark.parametrize(
    ("sizes", "flags", "expected"),  # As Kaldi's split_scp.pl divides them.
    [
        ([3, 1, 2, 5, 3, 3, 2, 3], ["--per-utt"], [6, 6, 5, 5]),
        ([5, 1, 2, 1, 1], [], [5, 3, 1, 1]),
        ([3, 2, 5, 9, 1, 5, 3], [], [5, 5, 9, 6, 3]),
        ([3, 1, 5, 3, 2, 5], [], [4, 8, 7]),
    ],
)
def test_split_cuts_where_kaldi_does(sizes, flags, expected):
    write("d/utt2spk", {f"s{who}-{take}": f"s{who}" for who, size in enumerate(sizes) for take in range(size)})
    subtools("data", "split", *flags, "d", len(expected))
    assert [len(table(file)) for file in sorted(Path("d").glob("split*/*/utt2spk"))] == expected


def test_validate_says_what_only_kaldis_scripts_would_mind(data):
    validate = ("data", "validate", "--kaldi", "--no-feats", "--no-text", data)
    assert "warning" not in subtools(*validate)
    write(data / "utt2spk", dict(reversed(table(data / "utt2spk").items())) | {"s0-0": "z"})
    assert "need utt2spk sorted" in subtools(*validate)
    subtools("data", "fix", data)
    assert "sort as their speakers' ids" in subtools(*validate)
    assert "warning" not in subtools(*validate, "--no-spk-sort")


@given(speakers=st.lists(st.sampled_from("abcdefgh"), min_size=1, max_size=40), count=st.integers(1, 12))
def test_a_split_is_a_partition_that_keeps_speakers_whole(speakers, count):
    whole = DataDir(Path("d"), {"utt2spk": {f"u{index}": speaker for index, speaker in enumerate(speakers)}})
    parts = whole.split(count, "speaker")
    assert len(parts) == min(count, len(set(speakers)))
    assert sorted(utt for part in parts for utt in part.utterances) == whole.utterances
    assert sum(len(part.spk2utt) for part in parts) == len(set(speakers))


def test_the_small_filters():
    utt2spk = "b1 B\r\na1 A\nb2\tB\n"
    spk2utt = script("utils/utt2spk_to_spk2utt.pl", input=utt2spk).stdout
    assert spk2utt == "B b1 b2\nA a1\n"
    assert script("utils/spk2utt_to_utt2spk.pl", "-", input=spk2utt).stdout == "b1 B\nb2 B\na1 A\n"
    Path("ids").write_text("B x\na1\n")
    assert script("utils/filter_scp.pl", "ids", input=utt2spk).stdout == "a1 A\n"
    assert script("utils/filter_scp.pl", "--exclude", "-f", "2", "ids", input=utt2spk).stdout == "a1 A\n"


def test_trials(data):
    write(data / "spk2gender", {"s0": "m", "s1": "f", "s2": "m"})
    subtools("data", "trials", "--same", "spk2gender", data, "trials")
    lines = Path("trials").read_text().splitlines()
    assert len(lines) == 6 + 1
    assert {"s0-0 s0-1 target", "s0-1 s2-0 nontarget", "s1-0 s1-1 target"} < set(lines)
    subtools("data", "trials", "--same", "spk2gender", "--max-trials", 6, data, "some")
    some = set(Path("some").read_text().splitlines())
    assert len(some) == 6 and some < set(lines)


def test_fix_leaves_other_tables_alone_and_satisfies_validate(data):
    write(data / "utt2spk_orig", {"old": "s9"})
    utts = list(table(data / "utt2spk"))
    write(data / "reco2dur", dict.fromkeys(utts[1:], 1))
    write(data / "utt2dur", dict.fromkeys(utts, 1.07) | {utts[1]: -1})
    script("utils/fix_data_dir.sh", "--utt_extra_files", "", data)
    assert table(data / "utt2spk_orig") == {"old": "s9"}
    assert "4 utterances" in subtools("data", "validate", data)


def test_validate_ignores_what_it_is_told_to(data):
    subtools("feats", "fbank", "--frame-length=128", "--frame-shift=32", data)
    subtools("data", "validate", data)
    write(data / "text", {"s0-0": "alone"})
    Path(table(data / "wav.scp")["s0-0"]).unlink()
    script("utils/validate_data_dir.sh", "--no-text", "--no-wav", data)


def test_validate_notices_mixed_features(data):
    subtools("feats", "fbank", "--num-mel-bins=13", data)
    fbank = table(data / "feats.scp")
    subtools("feats", "mfcc", data)
    write(data / "feats.scp", table(data / "feats.scp") | {"s0-0": fbank["s0-0"]})
    assert "different options" in refused("data", "validate", data)


def test_writing_a_directory_again_keeps_the_users_edits():
    prepared = DataDir(Path("corpus"), {"wav.scp": {"u": "u.wav"}, "text": {"u": "as published"}})
    prepared.write(Path("made"))
    write("made/text", {"u": "as corrected"})
    prepared.write(Path("made"))
    assert table("made/text") == {"u": "as published"}
    assert table("made/.backup/text") == {"u": "as corrected"}


def test_a_misspelt_folder_of_results_is_not_unchanged():
    assert "typo: no such folder" in refused("data", "unchanged", "typo")
