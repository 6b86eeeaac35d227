import datetime
import re
import sys
import zipfile

import numpy as np
import openpyxl
import pytest

from jbels.data import Limits, read
from tests.tables import as_csv, encoded

START = datetime.datetime(2024, 1, 1)
HEADER = ["when", "size", "paid", "y"]
ROWS = [
    [START + datetime.timedelta(hours=5 * i), i % 7 + 0.25, i % 3 == 0, i % 2] for i in range(60)
]


@pytest.fixture
def workbook(tmp_path):
    def write(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write


@pytest.mark.parametrize("title", [[], [["Monthly export"], []]])
def test_a_sheet_reads_as_its_csv_file(workbook, file, title):
    found = encoded(workbook(rows=[*title, HEADER, *ROWS[:30], [], *ROWS[30:]]))
    expected = encoded(file(as_csv(",".join(HEADER), ROWS)))
    np.testing.assert_array_equal(found.x, expected.x)
    assert (found.y, found.kinds) == (expected.y, expected.kinds)


def test_sheets_are_chosen_by_name_or_index(workbook):
    path = workbook(January=[HEADER, *ROWS[:9]], February=[HEADER, *ROWS[9:]])
    assert [len(encoded(read(path, sheet=s)).x) for s in (None, "february", 1)] == [9, 51, 51]
    assert encoded(path).notices == ["sheet 'January' was read, of January, February (see --sheet)"]
    with pytest.raises(ValueError, match="no sheet 'March'; the sheets are January, February"):
        encoded(read(path, sheet="March"))


def test_a_first_sheet_without_a_table_points_to_the_others(workbook):
    for notes in [], [["Made by the shop"], ["on Monday"]]:
        with pytest.raises(ValueError, match="--sheet"):
            encoded(workbook(Notes=notes, Data=[HEADER, *ROWS]))


def test_a_bad_cell_is_named_by_its_row(workbook):
    with pytest.raises(ValueError, match="row 62, column 'size': 'about 3' is not a number"):
        encoded(workbook(rows=[HEADER, *ROWS, [START, "about 3", True, 0]]))


def with_results(path, results):
    """Save results for the formulas, which openpyxl does not."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}

    def saved(match):
        result = results.pop(0)
        kind = "str" if isinstance(result, str) else "n"
        return f' t="{kind}">{match[1]}<v>{result}</v>'

    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, re.sub(r">(<f>[^<]*</f>)<v(?: ?/>|></v>)", saved, text))
    return path


FORMULAS = [["a", "twice", "y"], [1, 2, "u"], [], [0, "=2*A4", "v"], [4, "=2*A5", "u"]]


@pytest.mark.parametrize(("results", "column"), [([0, 8], [2, 0, 8]), (["", 8], [2, 2, 8])])
def test_a_formula_gives_its_saved_result(workbook, results, column):
    path = with_results(workbook(rows=FORMULAS), [*results])
    assert encoded(path).x[:, 1].tolist() == column


@pytest.mark.parametrize("placeholders", [False, True])
def test_a_formula_without_a_result_is_refused(workbook, placeholders):
    path = workbook(rows=FORMULAS)
    with pytest.raises(ValueError, match="row 4: cell B4 has a formula without a saved result"):
        encoded(with_results(path, [0, 0]) if placeholders else path)


def test_a_workbook_past_the_limit_is_refused(workbook):
    path = workbook(rows=[HEADER, *ROWS])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", " " * 2_000_000)
    with pytest.raises(ValueError, match="--max-unpacked-mb"):
        encoded(path, limits=Limits(max_unpacked_mb=1))


def test_the_missing_extra_is_named(workbook, monkeypatch):
    path = workbook(rows=[HEADER, *ROWS])
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ModuleNotFoundError, match=r"\.\[excel\]"):
        encoded(path)
