"""Parquet files. A value that is stored once may fill millions of rows, so the size is worked out before reading."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fbhelpers.data.limits import check_limit, check_size

_BATCH_BYTES = 1 << 27


def _size(values: pa.Array) -> int:
    """The bytes of text that these values take once each row has its own copy."""
    if pa.types.is_dictionary(values.type):
        return pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
    if pa.types.is_struct(values.type):
        return sum(map(_size, values.flatten()))
    return _size(values.values) if pa.types.is_nested(values.type) else values.nbytes


def _text_sizes(path: Path, about: pq.FileMetaData, at: int) -> Iterator[int]:
    """Text that shares its start with the row before has no dictionary, and is counted a few rows at a time."""
    column = about.schema.column(at).path
    for group in range(about.num_row_groups):
        chunk = about.row_group(group).column(at)
        shared = "DELTA_BYTE_ARRAY" in chunk.encodings
        if not chunk.has_dictionary_page and not shared:
            yield chunk.total_uncompressed_size
            continue
        rows = _BATCH_BYTES // (chunk.total_uncompressed_size + 1) + 1 if shared else about.num_rows + 1
        with pq.ParquetFile(path, metadata=about, read_dictionary=[] if shared else [column]) as file:
            yield from (_size(batch[0]) for batch in file.iter_batches(rows, [group], [column]))


def read_parquet(path: Path) -> pd.DataFrame:
    about = pq.read_metadata(path)
    check_size(about.num_rows, about.num_columns, path.name)
    groups = [about.row_group(at) for at in range(about.num_row_groups)]
    check_limit("unpacked bytes", sum(group.total_byte_size for group in groups), path.name)
    columns = list(map(about.schema.column, range(about.num_columns)))
    # A list has many values to a row, and each becomes an object.
    widths = [max(column.length, 8) * (1 + 7 * column.max_repetition_level) for column in columns]
    size = sum(group.column(at).num_values * width for group in groups for at, width in enumerate(widths))
    check_limit("unpacked bytes", size, path.name)
    for at in (at for at, column in enumerate(columns) if column.physical_type == "BYTE_ARRAY"):
        for more in _text_sizes(path, about, at):
            size += more
            check_limit("unpacked bytes", size, path.name)
    return pd.read_parquet(path)
