"""`fbhelpers study` and `fbhelpers keys`: prepare the study file that all parties agree to."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fbhelpers.cli.options import File, Pairs, file_values, flag_values, saying_warnings
from fbhelpers.cli.sites.options import Home, resolve_home, say
from fbhelpers.errors import InputError, listing, one_of
from fbhelpers.folders import make_folder

if TYPE_CHECKING:
    from fbhelpers.data.table import Table
    from fbhelpers.sites.study_file import StudyFile


def draft_study(values: dict[str, Any], check: Callable[["Table"], None] | None = None) -> tuple["Table", "StudyFile"]:
    """Load the table that these parameters name, let `check` refuse it, and draft a study without keys from it."""
    from fbhelpers.experiments.checks import load_table
    from fbhelpers.parameters import Parameters
    from fbhelpers.sites.drafting import STUDY_PARAMETERS, StudyParameters, draft

    for name in values:
        one_of("parameter", name, dict.fromkeys([*StudyParameters.model_fields, *Parameters.model_fields]))
    unused = [name for name in values if name not in STUDY_PARAMETERS]
    if unused:
        say(f"A study does not use {listing(unused, 40)}.")
    parameters = StudyParameters.of({name: value for name, value in values.items() if name in STUDY_PARAMETERS})
    table = load_table(parameters)
    if check:
        check(table)
    for warning in [*table.account.warnings, *table.schema.left_out]:
        say(f"Take care: {warning}")
    with saying_warnings():
        return table, draft(table, parameters)


def _save_with_keys(study: "StudyFile", path: Path) -> None:
    from fbhelpers.sites.keys import parties_without_key, with_keys

    study = with_keys(study, path.parent)
    study.save(path)
    typer.echo(f"Wrote {path}: the study {study.title} of {len(study.sites)} sites, with {study.privacy}.")
    lacking = parties_without_key(study)
    if lacking:
        typer.echo(
            f"It has no key yet for {listing(lacking)}. Each runs `fbhelpers keys`; put the files that it writes "
            f"beside the study, and run `fbhelpers keys --study {path}`."
        )


def study(
    file: File = "default",
    parameter: Pairs = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The study file to write.")] = Path("study.yaml"),
) -> None:
    """Draft the public study file that all sites agree to, from an example of their data."""
    table, drafted = draft_study(file_values(file) | flag_values(parameter))
    make_folder(out.parent)
    _save_with_keys(drafted, out)
    if not table.declared:
        typer.echo("Read it before you share it: its columns, classes and levels come from the rows, without DP.")


def keys(
    name: Annotated[list[str] | None, typer.Option("--name", metavar="NAME", help="Make this site's key.")] = None,
    coordinator: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Make the coordinator's, for the name that sites call.")
    ] = None,
    study: Annotated[Path | None, typer.Option(metavar="FILE", help="Add the public keys beside it to this.")] = None,
    home: Home = None,
) -> None:
    """Make a party's key, or add the public halves to a study file. A key that exists is kept."""
    from fbhelpers.sites.keys import make_certificate, make_site_key
    from fbhelpers.sites.study_file import StudyFile

    if not (name or coordinator or study):
        raise InputError("Give --name NAME at a site, --coordinator HOST at the coordinator, or --study FILE.")
    agreed = StudyFile.load(study) if study else None
    out = study.parent if study else Path()
    home = resolve_home(home)
    written = []
    for site in name or ():
        if agreed:
            one_of("site", site, agreed.sites)
        written.append(make_site_key(home, site, out))
    if coordinator:
        written.append(make_certificate(home, coordinator, out))
    for path in written:
        typer.echo(f"Wrote {path}, for the study file. Its private half stays in {home}.")
    if study and agreed:
        _save_with_keys(agreed, study)
