"""`fbhelpers study` and `fbhelpers keys`: prepare the study file that all parties agree to."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fbhelpers.cli.options import File, Pairs, all_values, saying_warnings
from fbhelpers.cli.sites.options import Home, resolve_home, say
from fbhelpers.errors import InputError, listing, one_of
from fbhelpers.folders import make_folder, writing_to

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


def _check_replaceable(path: Path) -> None:
    """Only a draft without keys may be drafted again."""
    from fbhelpers.sites.study_file import StudyFile

    if not path.exists():
        return
    try:
        earlier = StudyFile.load(path)
    except InputError:
        raise InputError(f"{path} exists, and is no draft that can be read. Give --out another name.") from None
    if earlier.coordinator or any(earlier.sites.values()):
        raise InputError(
            f"{path} has the keys of the study {earlier.title}, so the sites may have agreed to it. Give --out another "
            "name. The keys that lie beside it go into the new study too."
        )


def _save_with_keys(study: "StudyFile", path: Path, folder: Path) -> None:
    """Add the keys in the folder. A file that this changes in more than its missing keys is kept under another name."""
    from fbhelpers.sites.keys import parties_without_key, with_keys
    from fbhelpers.sites.study_file import StudyFile

    study = with_keys(study, folder)
    earlier = StudyFile.load(path) if path.exists() else study
    filled = {site: key or study.sites.get(site) for site, key in earlier.sites.items()}
    if earlier.but(sites=filled, coordinator=earlier.coordinator or study.coordinator).fingerprint != study.fingerprint:
        kept = path.with_stem(f"{path.stem}.{earlier.fingerprint[:8]}")
        with writing_to(path.parent):
            shutil.copy(path, kept)
        typer.echo(f"The study has changed, so every party needs the new file. The earlier one is now {kept}.")
    study.save(path)
    typer.echo(f"Wrote {path}: the study {study.title} of {len(study.sites)} sites, with {study.privacy}.")
    lacking = parties_without_key(study)
    if lacking:
        typer.echo(
            f"It has no key yet for {listing(lacking)}. Each runs `fbhelpers keys`; put the files that it writes "
            f"in {folder.resolve()}, and run `fbhelpers keys --study {path}` with --coordinator HOST, or with "
            "--exchange and that folder."
        )


def study(
    file: File = None,
    parameter: Pairs = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The study file to write.")] = Path("study.yaml"),
) -> None:
    """Draft the public study file that all sites agree to, from an example of their data."""
    _check_replaceable(out)
    table, drafted = draft_study(all_values(file, parameter))
    make_folder(out.parent)
    _save_with_keys(drafted, out, out.parent)
    if not table.declared:
        typer.echo("Read it before you share it: its columns, classes and levels come from the rows, without DP.")


def keys(
    name: Annotated[list[str] | None, typer.Option("--name", metavar="NAME", help="Make this site's key.")] = None,
    coordinator: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Make the coordinator's, for the name that sites call.")
    ] = None,
    study: Annotated[Path | None, typer.Option(metavar="FILE", help="Add the public keys beside it to this.")] = None,
    exchange: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Pass the public keys through this. With --study, make the coordinator's."),
    ] = None,
    home: Home = None,
) -> None:
    """Make a party's key, or add the public halves to a study file. A key that exists is kept."""
    from fbhelpers.sites.keys import make_certificate, make_site_key
    from fbhelpers.sites.study_file import StudyFile

    if not (name or coordinator or study):
        raise InputError("Give --name NAME at a site, --coordinator HOST at the coordinator, or --study FILE.")
    agreed = StudyFile.load(study) if study else None
    out = exchange or (study.parent if study else Path())
    make_folder(out)
    home = resolve_home(home)
    written = []
    for site in name or ():
        written.append(make_site_key(home, agreed.site_named(site) if agreed else site, out))
    if coordinator or (exchange and study and not name):
        written.append(make_certificate(home, coordinator or [], out))
    for path in written:
        typer.echo(f"Wrote {path}, for the study file. Its private half stays in {home}.")
    if study and agreed:
        _save_with_keys(agreed, study, out)
