"""The recipes that ship, and copying them. setup.py runs this file by itself, so it imports nothing of ours."""

from collections.abc import Iterator
from pathlib import Path

PACKED = "shipped"  # The package's folder in which a wheel has egs/, steps/ and utils/.
# Not everything in a recipe's folder: in a checkout that would include corpora and experiments.
RECIPE_FILES = ("*.sh", "*.md", "conf/**/*", "local/**/*")
SCRIPTS = ("steps/**/*", "utils/**/*")


def shipped() -> Path:
    """The folder that holds egs/: inside an installed package, or else the checkout."""
    package = Path(__file__).resolve().parent
    return package / PACKED if (package / PACKED).is_dir() else package.parent


def names(root: Path) -> list[str]:
    return sorted(script.parent.name for script in root.glob("egs/*/run.sh"))


def files(root: Path, patterns: tuple[str, ...]) -> Iterator[Path]:
    """Relative to `root`."""
    found = (path.relative_to(root) for pattern in patterns for path in sorted(root.glob(pattern)) if path.is_file())
    return (path for path in found if not any(part.startswith((".", "__pycache__")) for part in path.parts))


def copy(root: Path, patterns: tuple[str, ...], target: Path) -> None:
    """Scripts stay executable, and the copies are writable even if the originals are not."""
    for path in files(root, patterns):
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        (target / path).touch(0o777 if (root / path).stat().st_mode & 0o100 else 0o666)
        (target / path).write_bytes((root / path).read_bytes())
