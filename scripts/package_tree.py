"""Links the source folders into DIR/rollyard, as they are installed, for mypy and import-linter.

Neither tool follows setuptools' `package-dir`, and both would pass without reading the source.
"""

import shutil
import sys
import tomllib
from pathlib import Path

root = Path(__file__).resolve().parent.parent
tree = Path(sys.argv[1])
settings = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))
shutil.rmtree(tree / "rollyard", ignore_errors=True)
for package, folder in settings["tool"]["setuptools"]["package-dir"].items():
    for source in (root / folder).rglob("*.py"):
        link = tree.joinpath(*package.split("."), source.relative_to(root / folder))
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source)
