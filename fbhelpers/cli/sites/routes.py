"""A site's way to its coordinator, as the options of `site` and `decline` choose it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fbhelpers.cli.sites.options import say
from fbhelpers.errors import InputError

if TYPE_CHECKING:
    from fbhelpers.sites.closing import Decliner
    from fbhelpers.sites.exchanging import Route
    from fbhelpers.sites.participant import Participant

Coordinator = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where the coordinator listens.")]
Proxy = Annotated[
    str | None, typer.Option(metavar="URL", envvar="FBHELPERS_PROXY", help="Reach it through this HTTPS proxy.")
]


@dataclass(frozen=True)
class Way:
    """A `folder`, or else the `coordinator`'s address with any `proxy`."""

    folder: Path | None = None
    coordinator: str | None = None
    proxy: str | None = None

    def __bool__(self) -> bool:
        return bool(self.folder or self.coordinator)

    def check(self) -> None:
        if self.folder and self.coordinator:
            raise InputError("Give either --coordinator or --exchange, as the coordinator does.")
        if self.coordinator:
            from fbhelpers.sites.flower.connection import proxy_of
            from fbhelpers.sites.flower.service import Address

            Address.of(self.coordinator, "--coordinator")
            proxy_of(self.proxy)

    @contextmanager
    def opened(self, site: "Participant | Decliner") -> Iterator["Route"]:
        if self.folder:
            from fbhelpers.sites.folder import FolderRoute

            yield FolderRoute(self.folder, site.study, site.name, site.key, say)
            return
        from fbhelpers.sites.flower.service import Address
        from fbhelpers.sites.flower.supernode import supernode

        address = Address.of(str(self.coordinator), "--coordinator")
        with supernode(site.study, site.name, site.key, address, self.proxy, say) as route:
            yield route
