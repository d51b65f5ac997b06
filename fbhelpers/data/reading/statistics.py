"""The files of Stata, SPSS, SAS and Weka, which declare their columns' types, labels and missing values."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.limits import check_limit, check_size
from fbhelpers.data.options import Options, fold
from fbhelpers.data.table import label_text
from fbhelpers.errors import InputError, listing

# How a file starts, with its maker and the reader in pyreadstat.
_FORMATS = {
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": ("Stata", "read_dta"),
    rb"\$FL[23]": ("SPSS", "read_sav"),
    rb"(?s).{0,256}ASCII SPSS PORT FILE": ("SPSS", "read_por"),
    rb"\x00{12}\xc2\xea\x81\x60": ("SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": ("SAS", "read_xport"),
}
_ATTRIBUTE = r"""(?im)^[ \t]*@attribute[ \t]+('[^']*'|"[^"]*"|[^\s{]+)[ \t]*(\{.*\}|\w+).*$"""


def statistics_format(start: bytes) -> tuple[str, str] | None:
    return next((found for mark, found in _FORMATS.items() if re.match(mark, start)), None)


def _labelled(values: pd.Series, labels: dict[Any, str], options: Options, account: Account) -> pd.Series:
    """Labels take the place of codes if most codes have one. A few among many numbers mark special values."""
    name = str(values.name)
    said = {fold(word) for word in options.missing_in(name) or ()}
    codes = {code: labels.get(code, label_text(code)) for code in values.dropna().unique()}
    codes = {code: text for code, text in codes.items() if not said & {fold(label_text(code)), fold(text)}}
    special = {label_text(code): text for code, text in codes.items() if code in labels}
    if 2 * len(special) > len(codes):
        account.remark(name, "value labels")
        return values.map(codes).astype("str")
    if special:
        account.warn(
            f"Column {name!r} is read as numbers, though some have labels: "
            f"{listing(f'{code} = {text}' for code, text in special.items())}. If these are no measurements, set "
            f"missing to {{{name!r}: [{', '.join(special)}]}}.",
            shared=f"Column {name!r} is read as numbers, though some have labels. If these are no measurements, list "
            "them in missing.",
        )
    return values.where(values.isin(codes))


def read_statistics(path: Path, reader: str, options: Options, account: Account) -> pd.DataFrame:
    """SAS keeps its value labels apart, in a catalogue of the same name or in formats.sas7bcat."""
    import pyreadstat

    read = getattr(pyreadstat, reader)
    given: dict[str, Any] = {"encoding": options.encoding} if options.encoding and reader != "read_por" else {}
    catalogues = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]
    try:
        about = read(path, metadataonly=True, **given)[1]
        check_size(about.number_rows or 0, about.number_columns, path.name)
        check_limit("unpacked bytes", (about.number_rows or 0) * sum(about.variable_storage_width.values()), path.name)
        frame, about = read(path, dates_as_pandas_datetime=True, **given)
        sets = about.value_labels
        if reader in ("read_sas7bdat", "read_xport") and (catalogue := next(filter(Path.is_file, catalogues), None)):
            sets = pyreadstat.read_sas7bcat(catalogue, **given)[1].value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
        raise InputError(
            f"{path.name} is damaged or cut short, or needs its encoding named ({error}). Copy or save it again."
        ) from None
    for name, labels in about.variable_to_label.items():
        if labels in sets:
            frame[name] = _labelled(frame[name], sets[labels], options, account)
    return frame


def is_arff(text: str) -> bool:
    return bool(re.match(r"(?i)(\s|%.*+)*+@relation\s", text))


def read_arff(text: str, name: str) -> pd.DataFrame:
    import arff

    def plain(attribute: re.Match[str]) -> str:
        """The library knows no dates, and would cut the fractions off an integer."""
        kind = {"date": "string", "integer": "numeric"}.get(attribute[2].lower(), attribute[2])
        return f"@attribute {attribute[1]} {kind}"

    text, width = re.subn(_ATTRIBUTE, plain, re.sub(r"(?im)^[ \t]*@relation\s.*$", "@relation data", text))
    check_size(text.count("\n") - width, width, name)
    try:
        found = arff.loads(text)
    except (arff.ArffException, ValueError, IndexError) as error:
        raise InputError(f"{name} is not valid ARFF: {str(error)[:200]}") from None
    kinds = dict(found["attributes"])
    types = {column: "category" if isinstance(kind, list) else object for column, kind in kinds.items()}
    return pd.DataFrame(found["data"], columns=list(kinds)).astype(types)
