"""Puts egs/, steps/ and utils/ into the package, for `subtools recipe new`. The metadata is in pyproject.toml."""

import runpy
import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

recipes = runpy.run_path("subtools/recipes.py")
PATTERNS = (*(f"egs/*/{pattern}" for pattern in recipes["RECIPE_FILES"]), *recipes["SCRIPTS"])


class BuildWithRecipes(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            target = Path(self.build_lib, "subtools", recipes["PACKED"])
            shutil.rmtree(target, ignore_errors=True)  # An earlier build's.
            recipes["copy"](Path(), PATTERNS, target)

    def get_source_files(self) -> list[str]:
        """What a source distribution holds."""
        return [*super().get_source_files(), *map(str, recipes["files"](Path(), PATTERNS))]


setup(cmdclass={"build_py": BuildWithRecipes})
