"""`fbhelpers ledger`: show what a site has spent, and change its budget."""

from typing import Annotated

import typer

from fbhelpers.cli.sites.options import Home, Name, resolve_home
from fbhelpers.errors import InputError


def ledger(
    name: Name,
    set_budget: Annotated[
        float | None, typer.Option(metavar="EPSILON", help="Set or change the budget for all studies. This is logged.")
    ] = None,
    delta: Annotated[
        float | None, typer.Option("--delta", metavar="DELTA", help="The δ of that budget; at first 1e-5.")
    ] = None,
    renamed_from: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take over the ledger that this site had under another name.")
    ] = None,
    home: Home = None,
) -> None:
    """Show what a site has spent over all its studies, check its log, or change its budget."""
    from fbhelpers.sites import budget, log
    from fbhelpers.sites.keys import secure_home, site_folder
    from fbhelpers.sites.ledger import summary
    from fbhelpers.sites.records import sole_use

    home = resolve_home(home)
    for site in filter(None, [name, renamed_from]):
        if not site_folder(home, site).is_dir():
            raise InputError(
                f"There is no site {site!r} in {home}. Check the name, say where with --home, or make the "
                "site's key with `fbhelpers keys`."
            )
    if delta is not None and set_budget is None:
        raise InputError("--delta goes with --set-budget EPSILON.")
    if renamed_from == name:
        raise InputError("--name and --renamed-from give the same name.")
    secure_home(home)
    folder = site_folder(home, name)
    if renamed_from:
        old_folder = site_folder(home, renamed_from)
        with sole_use(folder), sole_use(old_folder):
            budget.carry_over(old_folder, folder)
    if set_budget is not None:
        with sole_use(folder):
            if delta is None:
                delta = budget.budget_delta(folder)
            budget.set_budget(folder, budget.Budget(set_budget, delta))
    stored = budget.stored_budget(folder)
    typer.echo(summary(folder, budget.budget_delta(folder)))
    typer.echo(f"Its budget is {stored} (ρ = {stored.rho:.4g})." if stored else "It has no budget yet.")
    end = log.verified_end(folder)
    if end:
        typer.echo(
            f"{folder / log.LOG} lists every message and what it answered. Its hash chain is whole, up to {end}."
        )
