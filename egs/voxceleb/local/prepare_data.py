"""Usage: prepare_data.py CORPUS DATA

Writes DATA/train from VoxCeleb2's dev part, DATA/dev from its test part if that is there, and DATA/vox1 with the
three lists. DATA/local/conversions.json lists the m4a files that convert.py has yet to make WAV of.
"""

import json
import re
import shutil
import sys
from pathlib import Path

from subtools.data.directory import DataDir
from subtools.data.folders import files_below, write_sets
from subtools.data.trials import read_trials
from subtools.errors import UserError, exit_on_error, some_of
from subtools.files import read_text, write_text

LISTS = {"O": "veri_test2.txt", "E": "list_test_all2.txt", "H": "list_test_hard2.txt"}
RECORDING = re.compile(r"/(id\d+/[^/\s]+/\d+)\.(wav|m4a)$")


def recordings(folder: Path) -> dict[str, str]:
    """Named as the lists name them: speaker/video/number.wav. Where there is both m4a and WAV, the WAV."""
    found = {f"{match[1]}.wav": file for file in files_below(folder) if (match := RECORDING.search(file))}
    if not found:
        raise UserError(f"{folder}: no files like id00012/21Uxsk56VDQ/00001.wav or .m4a in it or below")
    return found


def main(corpus: Path, out: Path) -> None:
    corpus, converted = corpus.absolute(), out.absolute() / "wav"
    lists = {name: corpus / "voxceleb1" / file for name, file in LISTS.items()}
    sets = {"vox1": recordings(corpus / "voxceleb1"), "train": recordings(corpus / "voxceleb2/dev")}
    if (corpus / "voxceleb2/test").is_dir():
        sets["dev"] = recordings(corpus / "voxceleb2/test")
    for file in lists.values():
        enroll, test, _ = read_trials(file)
        if missing := sorted({*enroll.words, *test.words} - sets["vox1"].keys()):
            raise UserError(f"{file}: no audio for {some_of(missing)}; both VoxCeleb1's dev and test parts are needed")

    pending = []
    for files in sets.values():
        for utt in [utt for utt, file in files.items() if file.endswith(".m4a")]:
            source, files[utt] = files[utt], f"{converted}/{utt}"
            if not Path(files[utt]).exists():
                pending.append((source, files[utt]))
    if pending and not shutil.which("ffmpeg"):
        raise UserError("ffmpeg is not installed, and VoxCeleb2's m4a files need it")
    write_text(out / "local/conversions.json", json.dumps(pending))
    print(f"{len(pending)} m4a files to convert into {converted}", file=sys.stderr)

    for name, files in sets.items():
        speakers = {utt: utt.partition("/")[0] for utt in files}
        write_sets({name: DataDir(out / name, {"wav.scp": files, "utt2spk": speakers})}, out)
    for name, file in lists.items():
        write_text(out / f"vox1/trials_{name}", read_text(file))
    for name in ("musan", "RIRS_NOISES"):  # Where the configs look for them.
        if (link := out / name).is_symlink():
            link.unlink()
        if (corpus / name).is_dir() and not link.exists():
            link.symlink_to(corpus / name)


if __name__ == "__main__":
    with exit_on_error("see README.md"):
        main(*map(Path, sys.argv[1:]))
