"""One site of a rehearsal. Its rows arrive on standard input, so that they are never written to a file."""

import pickle
import sys

import typer

from fbhelpers.cli.options import Command
from fbhelpers.cli.sites.site import run_site
from fbhelpers.sites.children import end_with_parent
from fbhelpers.sites.rehearsal import SiteJob
from fbhelpers.sites.site_file import read_site_file

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command(cls=Command)
def main() -> None:
    job: SiteJob = pickle.load(sys.stdin.buffer)
    end_with_parent()
    data = read_site_file(job.rows, job.study, job.reading)._replace(schema=job.schema)
    run_site(job.study, job.name, data, job.coordinator, job.budget, True, job.home, job.out)


if __name__ == "__main__":
    app()
