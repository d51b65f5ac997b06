"""Find a named dataset's files in the data folder, and download those that are missing."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fbhelpers.errors import InputError, listing
from fbhelpers.folders import data_folder

_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class Remote:
    """A file to download. A zip archive with no published `checksum` has None, and is checked by its own CRCs."""

    name: str
    url: str
    checksum: str | None


def _download(remote: Remote, folder: Path) -> None:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=_TIMEOUT_SECONDS, chunk_size=1 << 16)

    def checked(url: str, path: str, owner: object) -> None:
        downloader(url, path, owner)
        if remote.checksum is None:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    raise zipfile.BadZipFile

    pooch.retrieve(remote.url, remote.checksum, remote.name, folder, downloader=checked)


def fetch(dataset: str, remotes: Sequence[Remote]) -> list[Path]:
    """Return the files' paths, after downloading any that are missing. An existing file is used as it is."""
    folder = data_folder() / dataset
    absent = [remote for remote in remotes if not (folder / remote.name).is_file()]
    for done, remote in enumerate(absent):
        try:
            _download(remote, folder)
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            cause = type(error).__name__ if isinstance(error, OSError) else "what came did not match its checksum"
            addresses = ", ".join(file.url for file in absent[done:])
            raise InputError(
                f"Could not download {dataset} ({cause}). Put {listing(file.name for file in absent[done:])} in the "
                f"folder {folder}, or set FBHELPERS_DATA to the folder that holds {dataset}/. The source is "
                f"{addresses}"
            ) from None
    return [folder / remote.name for remote in remotes]
