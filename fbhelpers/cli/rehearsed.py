"""One site of a rehearsal. Its rows arrive on standard input, so that they are never written to a file."""

import pickle
import sys

import typer
from filelock import FileLock

from fbhelpers.cli.options import Command, start_quickly, stopping_tidily
from fbhelpers.cli.sites.routes import Way
from fbhelpers.cli.sites.site import answer_study, write_own_reports
from fbhelpers.folders import PRIVATE_FILE
from fbhelpers.sites.children import end_with_parent
from fbhelpers.sites.keys import site_folder
from fbhelpers.sites.records import sole_use
from fbhelpers.sites.rehearsal import SiteJob

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command(cls=Command)
def main(coordinator: str) -> None:
    start_quickly()
    job: SiteJob = pickle.load(sys.stdin.buffer)
    end_with_parent()
    with stopping_tidily(), sole_use(site_folder(job.home, job.name)):
        site = job.participant()
        answer_study(site, Way(coordinator=coordinator), is_rehearsed=True)
        with FileLock(job.home / ".reporting.lock", mode=PRIVATE_FILE):  # sites take turns, to save memory
            write_own_reports({site: job.out})


if __name__ == "__main__":
    app()
