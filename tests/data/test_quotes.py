"""A stray quote is refused with its line, and a real cell of several lines is read."""

import csv
import io

import pytest

from jbels.data import Limits
from jbels.data.formats import pieces
from jbels.data.reading import open_table
from tests.tables import encoded

TABLES = {
    "mixed": lambda i: [f"{i}.5", ["red", "blue"][i % 2], f"c{i // 300}"],
    "words": lambda i: [["oak", "ash", "elm"][i % 3], ["red", "blue"][i % 2], "uv"[i % 5 > 2]],
    "free text": lambda i: [str(i % 9), f"note no. {i}", str(i % 2)],
}


def read_all(path):
    with open_table(path, {}, Limits()) as table:
        return table.take(10**6)


@pytest.mark.parametrize(
    ("first", "last", "delimiter"), [(0, 700, ","), (40, 41, "\t"), (40, 45, ";"), (250, 790, ",")]
)
@pytest.mark.parametrize(("opens", "closes"), [(0, 0), (1, 1), (2, 2), (1, 2)])
@pytest.mark.parametrize("table", TABLES)
def test_two_stray_quotes_cost_one_row(file, table, opens, closes, first, last, delimiter):
    rows = [TABLES[table](i) for i in range(800)]
    rows[first][opens], rows[last][closes] = f'"{rows[first][opens]}', f'{rows[last][closes]}"'
    block = read_all(file("".join(delimiter.join(row) + "\n" for row in [[*"aby"], *rows])))
    assert (len(block), [*block.problems]) == (800, [first + 2])
    assert "quote" in block.problems[first + 2]


@pytest.mark.parametrize("n_before", [300, 301, 302])
@pytest.mark.parametrize("piece", [9, 2**20])
def test_a_stray_quote_is_named_wherever_the_file_is_cut(file, monkeypatch, piece, n_before):
    monkeypatch.setattr(pieces, "PIECE", piece)
    rows = ["1,pipe,u\n"] * n_before + ['2,5","v\n'] + ["3,nail,v\n"] * 20 + ['4,"pipe",u\n']
    path = file("a,b,y\n" + "".join(rows))
    with pytest.raises(ValueError, match=f"line {n_before + 2}: a quote is not closed"):
        encoded(path)
    assert encoded(path, skip=True).y == ["u"] * n_before + ["v"] * 20 + ["u"]


def test_a_quote_that_opens_in_the_last_cell_is_named(file):
    assert "quote" in read_all(file('a,b,y\n1,pipe,u\n2,5","v\n')).problems[3]


@pytest.mark.parametrize("every", [1, 37])
@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    "cell",
    [
        "two\nlines",
        "Flat 4, Mill House\n12, Rue Haute",
        "Dear Sir,\n\nthanks, and all the best,\nAnn, London",
        'she said "no",\nand left',
        "la, la, la\n" * 300,
    ],
    ids=range(5),
)
def test_a_cell_of_several_lines_is_read(file, cell, table, every):
    rows = [TABLES[table](i) for i in range(80)]
    for row in rows[::every]:
        row[1] = cell
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([[*"aby"], *rows])
    block = read_all(file(text.getvalue()))
    assert (block.columns["b"].to_pylist(), block.problems) == ([row[1] for row in rows], {})
