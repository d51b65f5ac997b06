"""The workbook: a folder with the chapters in notebooks/ and the presets in parameters/."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fbhelpers.errors import InputError, unknown
from fbhelpers.experiments.notebook_values import assigned_names
from fbhelpers.folders import make_folder, workbook_folder


def parameters_cell(chapter: Path) -> str:
    """The source of the cell that is tagged `parameters`; empty if there is none, or if the file is damaged."""
    try:  # as JSON, since nbformat takes seconds to import, and bad input should be refused sooner
        cells = json.loads(chapter.read_bytes())["cells"]
        return next("".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", ()))
    except (ValueError, KeyError, TypeError, StopIteration, RecursionError):
        return ""


@dataclass(frozen=True)
class Workbook:
    folder: Path

    @classmethod
    def find(cls) -> "Workbook":
        """The workbook in the current folder if there is one, and else the one that came with the package."""
        here = cls(Path.cwd())
        return here if (here.presets / "default.yaml").is_file() and here.chapters() else cls(workbook_folder())

    @property
    def presets(self) -> Path:
        return self.folder / "parameters"

    def chapters(self, wanted: Sequence[str] = ()) -> list[Path]:
        """The numbered notebooks, or those that are wanted: "02_dp_sweep", "dp_sweep", "02" and "2" all name one."""
        paths = sorted((self.folder / "notebooks").glob("[0-9][0-9]_*.ipynb"))
        names = {
            name: path for path in paths for name in (path.stem, path.stem[3:], path.stem[:2], str(int(path.stem[:2])))
        }
        chosen = set()
        for text in wanted:
            name = re.sub(r"^notebooks[/\\]|\.ipynb$", "", text)
            if name not in names:
                raise unknown("chapter", text, [path.stem for path in paths])
            chosen.add(names[name])
        return [path for path in paths if path in chosen or not wanted]

    def declared_parameters(self) -> set[str]:
        """The names that any chapter's parameters cell sets."""
        return {name for chapter in self.chapters() for name in assigned_names(parameters_cell(chapter))}

    def copy_to(self, folder: Path) -> tuple[list[Path], list[Path]]:
        """Copy the notebooks and the presets. Returns the files written, and those that were there and are kept."""
        written = []
        kept = []
        for source in [*sorted((self.folder / "notebooks").glob("*.ipynb")), *sorted(self.presets.glob("*.yaml"))]:
            target = folder / source.relative_to(self.folder)
            make_folder(target.parent)
            try:
                with target.open("xb") as file:
                    written.append(target)
                    file.write(source.read_bytes())
            except FileExistsError:
                kept.append(target)
            except OSError as error:
                if target in written:
                    target.unlink(missing_ok=True)
                raise InputError(f"Cannot write {target}: {error.strerror}.") from None
        return written, kept
