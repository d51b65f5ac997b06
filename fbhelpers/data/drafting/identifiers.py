"""Find identifiers that repeat. ε protects a row, so it says less than it seems to if a person has several."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fbhelpers.data import screening
from fbhelpers.data.account import Account
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.drafting.columns import Drafter
from fbhelpers.data.options import Options
from fbhelpers.data.reading.rows import Reading
from fbhelpers.data.reading.sheet import Sheet
from fbhelpers.errors import InputError, counted


def note_if_repeated(name: str, distinct: Distinct, account: Account) -> None:
    """Record an identifier if it repeats."""
    repeats = distinct.filled - len(distinct)
    if repeats:
        if not account.repeated_identifiers:
            account.likely_people = distinct.column
        account.repeated_identifiers.append(name)
        account.warn(
            f"The identifier {name!r} repeats in {counted(repeats, 'row')}. ε protects one row, not all of a person's "
            f"rows. If it names a person, set person to {name!r}. Their rows are then protected together, and cannot "
            "be in both the training and the test rows. If each row is a person of its own, set independent_rows."
        )


def check_unread_columns(sheets: Sequence[Sheet], names: Iterable[str], keep: np.ndarray, account: Account) -> None:
    """Look for a repeated identifier among columns that the table does not have, in the rows that it keeps."""
    for name in names:
        raws = [sheet.column(name) for sheet in sheets]
        if len(raws) == 1 and raws[0] and raws[0].all_differ:
            continue
        own_formats = [replace(sheet, format=sheet.format.only([name])) for sheet in sheets]
        drafter = Drafter(Reading(own_formats, Account()), Options())
        with suppress(InputError):  # numbers or dates that could be read in two ways
            drafter.describe([name])
            for _, values in drafter.reading.frame(keep).items():
                distinct = Distinct.of(values)
                if screening.reason_to_drop(name, distinct) == screening.IDENTIFIER:
                    note_if_repeated(name, distinct, account)


def refuse_repeated_identifiers(account: Account, what: str) -> None:
    """Stop a release or a study whose ε would not be that of a person."""
    if account.repeated_identifiers:
        name = account.repeated_identifiers[0]
        raise InputError(
            f"The identifier {name!r} repeats, so some people seem to have several rows, and the ε of {what} would "
            f"not hold for them. If it names a person, the schema must say “person: {name}”. If each row is a person "
            "of its own, it must say “independent_rows: true”. Both are also options of fb.load, and parameters."
        )
