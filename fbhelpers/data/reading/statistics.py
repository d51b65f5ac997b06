"""The files of Stata, SPSS, SAS and Weka, which declare their columns' types, labels and missing values."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from fbhelpers.data.labels import label_text
from fbhelpers.data.limits import check_limit, check_size
from fbhelpers.errors import InputError

EPOCHS = {"Stata": "1960-01-01", "SAS": "1960-01-01"}  # from which they count days
# The display formats of dates, of which pyreadstat knows only the plainest.
_DATE_FORMATS = {
    "extra_datetime_formats": r"%-?t[cC].*"
    r"|(DATETIME|DATEAMPM|MDYAMPM|NLDATM|[BE]8601D[TNZX]|IS8601D[TNZ]|DT)[A-Z]*[\d.]*",
    "extra_date_formats": r"%-?t?d.*|(DATE|DDMMYY|MMDDYY|YYMMDD|WORDDAT|WEEKDAT|MONYY|YYMON|MMYY|YYMM|YYQ|JULIAN|NLDATE"
    r"|EURDF(?!DT)|[BE]8601DA|IS8601DA)[A-Z]{0,2}[\d.]*",
}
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


def _date_formats(formats: Iterable[str | None]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for display in filter(None, set(formats)):
        for kind, pattern in _DATE_FORMATS.items():
            if re.fullmatch(pattern, display):
                found.setdefault(kind, []).append(display)
                break
    return found


def read_statistics(path: Path, reader: str, encoding: str | None) -> tuple[pd.DataFrame, dict[str, dict[str, str]]]:
    """Return the rows, and each column's value labels.

    SAS keeps its labels apart, in a catalogue of the same name or in formats.sas7bcat.
    """
    import pyreadstat

    read = getattr(pyreadstat, reader)
    given: dict[str, Any] = {"encoding": encoding} if encoding and reader != "read_por" else {}
    catalogues = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]
    try:
        about = read(path, metadataonly=True, **given)[1]
        check_size(about.number_rows or 0, about.number_columns, path.name)
        check_limit("unpacked bytes", (about.number_rows or 0) * sum(about.variable_storage_width.values()), path.name)
        dates = _date_formats(about.original_variable_types.values())
        frame, about = read(path, dates_as_pandas_datetime=True, **dates, **given)
        sets = about.value_labels
        catalogue = next(filter(Path.is_file, catalogues), None)
        if reader in ("read_sas7bdat", "read_xport") and catalogue:
            sets = pyreadstat.read_sas7bcat(catalogue, **given)[1].value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
        raise InputError(
            f"{path.name} is damaged or cut short, or needs its encoding named ({error}). Copy or save it again."
        ) from None
    labels = {}
    for name, label_set in about.variable_to_label.items():
        labels[name] = {label_text(code): text for code, text in sets.get(label_set, {}).items() if text.strip()}
    return frame, labels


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
