"""An upload button for files of any size."""

from pathlib import Path
from typing import Any

import anywidget
import traitlets

from fbhelpers.data.limits import LIMITS
from fbhelpers.data.reading.files import SUFFIXES


class Upload(anywidget.AnyWidget):
    """Sends a file in pieces, since Jupyter drops the connection on a message of over 10 MB.

    `value` has the `name` and `content` of the last file, as that of ipywidgets' FileUpload does.
    """

    _esm = Path(__file__).with_name("upload.js").read_text(encoding="utf-8")
    accept = traitlets.Unicode(",".join(SUFFIXES)).tag(sync=True)
    most_bytes = traitlets.Int(LIMITS["unpacked bytes"]).tag(sync=True)
    value = traitlets.Tuple()

    def __init__(self) -> None:
        super().__init__()
        self._content = bytearray()
        self.on_msg(self._receive_piece)

    def _receive_piece(self, _: Any, piece: dict[str, Any], buffers: list[memoryview]) -> None:
        if piece["start"] == 0:
            self._content = bytearray()
        self._content += b"".join(buffers)
        self.send({"received": len(self._content)})
        if len(self._content) >= piece["size"]:
            self.value = ()  # so that the same file counts as a change
            self.value = ({"name": piece["name"], "size": piece["size"], "content": memoryview(self._content)},)
