"""Excel workbooks, read as the text that a CSV of the same sheet would hold."""

import datetime
import io
import re
import warnings
from typing import Any

from rollyard.datasets.grid import Line, to_table
from rollyard.datasets.table import Names, Table
from rollyard.errors import InputError

Sheets = dict[str, list[tuple[Any, ...]]]


def read_workbook(data: bytes, name: str, names: Names, sheet: str | None) -> Table:
    values = _load(data, name, sheet, formulas=False)
    formulas = _load(data, name, sheet, formulas=True)
    sheets = {
        title: _lines(rows, formulas[title], f"{name}, sheet {title!r}")
        for title, rows in values.items()
    }
    used = [title for title, lines in sheets.items() if any(line.filled for line in lines)]
    if len(used) > 1:
        # A sheet of notes has none of the columns that we look for.
        used = [title for title in used if _has_header(sheets[title], names)] or used
    if len(used) > 1:
        raise InputError(
            f"{name}: the sheets {', '.join(map(repr, used))} could each be the table. "
            f'Name one after the file, as in "{name}#{used[0]}".'
        )
    return to_table(name, sheets[used[0]] if used else [], names, None)


def _has_header(lines: list[Line], names: Names) -> bool:
    return any(names.count(line.cells) for line in lines[:30])


def _load(data: bytes, name: str, sheet: str | None, *, formulas: bool) -> Sheets:
    import openpyxl

    try:
        # openpyxl warns of styles and extensions that it drops, which are no part of the text.
        with warnings.catch_warnings(action="ignore"):
            book: Any = openpyxl.load_workbook(
                io.BytesIO(data), read_only=True, data_only=not formulas
            )
            sheets = {}
            for each in book.worksheets:
                named = sheet is not None and each.title.casefold() == sheet.casefold()
                if named or (sheet is None and each.sheet_state == "visible"):
                    # Some programs record a wrong size, and rows past it would be lost.
                    each.reset_dimensions()
                    sheets[each.title] = list(each.iter_rows())
    except Exception as error:  # A damaged archive fails in zipfile, XML or openpyxl, in any way.
        raise InputError(
            f"{name}: not a workbook that can be read ({error}). Save it as .xlsx or CSV."
        ) from None
    if sheet is not None and not sheets:
        raise InputError(f"{name}: there is no sheet {sheet!r}. The sheets are {book.sheetnames}.")
    return sheets


def _lines(values: list[tuple[Any, ...]], formulas: list[tuple[Any, ...]], name: str) -> list[Line]:
    lines = []
    for number, (row, written) in enumerate(zip(values, formulas, strict=True), 1):
        for cell, source in zip(row, written, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type != "str":
                raise InputError(
                    f"{name}, cell {source.coordinate}: the formula has no saved result. "
                    "Open the workbook in a spreadsheet program, and save it."
                )
            if source.data_type == "f" and cell.data_type == "e":
                raise InputError(
                    f"{name}, cell {source.coordinate}: the formula gives {cell.value}. Mend it."
                )
        lines.append(Line(number, [_text(cell) for cell in row]))
    return lines


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        # A number shown as 007 is a code, whose zeros are only in its format.
        if re.fullmatch("0+", cell.number_format or "") and value == int(value):
            return f"{int(value):0{len(cell.number_format)}}"
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return re.sub(r"(_x000D_|\r)\n?", "\n", str(value))
