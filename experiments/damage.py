"""Small files of each format, damaged at random, for `robustness fuzz`."""

import bz2
import datetime
import functools
import gzip
import io
import lzma
import random
import zipfile
from collections.abc import Callable

import openpyxl
import pyarrow as pa

TEXTS = {
    "csv": [
        'when;"a b";c;y\n2024-01-02 10:00;1,5;"x;y";up\n03/01/2024;?;z;down\n;-2e3;;up\n',
        'Report\n\nid,at,cost,y\n,h,€,\n1,Mon Jan 01 2024 10:00 GMT+0300,"1,200.5",é\n'
        '2,2 Jan 24 1:05 pm,(3),"a\nb"\nTotal,,5 %,\n',
        "sep=\t\r\n1.5\t10:30\tNA\r\n2\t11:00:01\tq\r\n",
    ],
    "jsonl": [
        '{"a": 1.5, "b": {"c": [1, 2]}, "y": "u"}\n{"y": true, "d": "2024-01-01","a":null}\n',
        '["a", "b", "y"]\n[1, NaN, "p"]\n[2, [3], "\\ud800"]\n',
        '{"a": {"0": 1, "1": 2}, "y": {"0": "p", "1": "q"}}',
        '{"columns": ["a", "y"], "index": [0, 1],\n "data": [[1, "p"], [2, "q"]]}',
        '[\n{"a": 1, "y": "p"},\n{"a": 2, "y": "q"}\n]\n',
    ],
    "libsvm": ["# note\n+1 1:0.5 3:2e-3 # x\n-1\n2 qid:4 0:1 7:-4\n"],
    "arff": [
        "% note\n@relation r\n@attribute 'a b' real\n@attribute d date \"yyyy-MM-dd\"\n"
        "@attribute s string\n@attribute y {p,'q r'} % {z}\n@data\n1,2024-01-01,'x\\'y',p,\n"
        "{0 ?, 3 'q r'}\n",
        "@RELATION r\n@ATTRIBUTE a {NA,b}\n@ATTRIBUTE y NUMERIC\n@DATA\nNA,1.5\n?,2\n",
    ],
}
SPLINTERS = [
    *"\"'\\,;:\t\r\n{}[]<>%#@?- \0é²",
    *["nan", "inf", "1e999", "1e308", "9" * 30, "@data", "\ufeff", "null"],
]


def spliced(data: bytes, rng: random.Random) -> bytes:
    for _ in range(rng.randint(1, 6)):
        place, start = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        pieces = b"", rng.randbytes(1), rng.choice(SPLINTERS).encode(), data[start:][:30]
        data = data[:place] + rng.choice(pieces) + data[place + rng.choice([0, 1, 5]) :]
    return data


def text(name: str, rng: random.Random) -> bytes:
    encoding = rng.choices(["utf-8", "cp1252", "utf-16"], [8, 1, 1])[0]
    return spliced(rng.choice(TEXTS[name]).encode(encoding), rng)


def zipped(members: dict[str, bytes]) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def overwritten(data: bytes, rng: random.Random) -> bytes:
    """Change a byte and keep the length, so that a reader gets past an archive's offsets."""
    place = rng.randrange(len(data))
    return data[:place] + rng.randbytes(1) + data[place + 1 :]


def archive(rng: random.Random) -> bytes:
    packers: list[Callable[[bytes], bytes]] = [gzip.compress, bz2.compress]
    packers += [functools.partial(lzma.compress, preset=0), lambda data: zipped({"rows": data})]
    data = rng.choice(TEXTS["csv"]).encode()
    for pack in rng.choices(packers, k=rng.randint(1, 2)):
        data = pack(data)
    return rng.choice([spliced, overwritten])(data, rng)


@functools.cache
def workbook_parts() -> dict[str, bytes]:
    book = openpyxl.Workbook()
    book.active.append(["Report"])
    book.active.append(["when", "a", "wait", "y"])
    for day in 1, 2, 3:
        book.active.append([datetime.date(2024, 1, day), day / 2, datetime.timedelta(day), day > 1])
    book.save(file := io.BytesIO())
    with zipfile.ZipFile(file) as whole:
        return {name: whole.read(name) for name in whole.namelist()}


def workbook(rng: random.Random) -> bytes:
    """Damage the zip, or one of the parts inside it."""
    parts, damage = workbook_parts(), rng.choice([spliced, overwritten])
    name = rng.choice([None, "xl/worksheets/sheet1.xml", rng.choice([*parts])])
    return zipped(parts | {name: damage(parts[name], rng)}) if name else damage(zipped(parts), rng)


def arrow(rng: random.Random) -> bytes:
    table = pa.table({"a": [1.5, None], "b": [[1], [2, 3]], "y": ["p", "q"]})
    begin = rng.choice([pa.ipc.new_stream, pa.ipc.new_file])
    with begin(file := io.BytesIO(), table.schema) as writer:
        writer.write(table)
    return rng.choice([spliced, overwritten])(file.getvalue(), rng)


DAMAGED: dict[str, Callable[[random.Random], bytes]] = {
    **{name: functools.partial(text, name) for name in TEXTS},
    "xlsx": workbook,
    "archive": archive,
    "arrow": arrow,
}
