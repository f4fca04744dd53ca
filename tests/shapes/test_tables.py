import csv
import gzip
import io
import json
import random
import re

import pytest
from tabulate import tabulate

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files import read as read_module
from crossgemm.suite.shapes.files.read import read_shapes
from crossgemm.suite.shapes.shape import Shape

TABLE = "name,M,N,K\ncafé,16,6144,4096\ndown,1,4096,14336\n"
ROWS = [line.split(",") for line in TABLE.splitlines()]
SHAPES = [Shape(16, 6144, 4096, name="café"), Shape(1, 4096, 14336, name="down")]


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        *(TABLE.replace(",", mark) for mark in ("\t", ";", "|", "   ", " , ")),
        *(TABLE.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,,,\n", ",,\n")),
        *(TABLE.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-32", "cp1252")),
        TABLE.lower(),
        TABLE.replace("down", "\x1b[1;32mdown\x1b[0m").replace("16", "\uff11\uff16"),
        "Shapes by M, N and K\nOur M N K sizes\nfrom hipblaslt-bench\nsep=,\n" + TABLE,
        TABLE.replace("name,M", "Layer name,M (tokens)"),
        TABLE.replace("down", "# up,2,3,4\nname,M,N,K\ndown"),
        TABLE.replace("down,1,4096,14336", "K,N,M,name\n14336,4096,1,down"),
        "| name | M | N | K |\n|---|--:|--:|--:|\n|café|16|6144|4096|\n|down|1|4096|14336|",
        "|name|**M**|**N**|**K**|\n|-|-|-|-|\n|`café`|16|6144|4096|\n|down|1|4096|**14336**|",
        *(tabulate(ROWS, "firstrow", style) for style in ("fancy_grid", "heavy_outline")),
        gzip.compress(TABLE.encode("utf-16"), mtime=0),
    ],
)
@pytest.mark.filterwarnings("error")
def test_resaving_changes_nothing(read, content):
    assert read(content) == SHAPES


@pytest.mark.parametrize("seed", range(30))
def test_any_column_order_and_dialect_gives_the_rows_back(read, seed):
    rng = random.Random(seed)
    shapes = [
        Shape(
            *(rng.randint(1, 10**6) for _ in range(4)),
            layout=rng.choice(["kk", "kn", "mk", "mn"]),
            name=f"{row}{''.join(rng.choices(',;| #=é' + chr(34), k=5))}x",
            count=rng.randint(1, 99),
        )
        for row in range(5)
    ]
    columns = rng.sample(["name", "m", "n", "k", "batch", "layout", "count"], 7)
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    writer = csv.writer(text, delimiter=rng.choice(",;\t|"), quoting=quoting)
    writer.writerow(rng.choice([str.upper, str.title, str.lower])(name) for name in columns)
    writer.writerows([getattr(shape, name) for name in columns] for shape in shapes)
    assert read(text.getvalue()) == shapes


@pytest.mark.parametrize(
    ("cell", "delimiter"),
    [
        *((cell, ",") for cell in ("4096.0", '"4,096"', "4\xa0096", "4'096", "4.096E+03", "+4096")),
        *((cell, ";") for cell in ("4096,00", "4.096", "4,096E+03")),
    ],
)
def test_spreadsheet_numbers(read, cell, delimiter):
    assert read(f"m{delimiter}n{delimiter}k\n{cell}{delimiter}2{delimiter}3") == [Shape(4096, 2, 3)]


@pytest.mark.filterwarnings("ignore")
def test_names_keep_their_spaces(read):
    rows = [{"name": "q proj", "m": 1, "n": 2, "k": 3, "us": us} for us in (1.5, 300.25)]
    for content in (tabulate(rows, "keys", showindex=True), "\n".join(map(json.dumps, rows))):
        assert read(content) == [Shape(1, 2, 3, name="q proj", count=2)]


def test_repeats_add_up_unless_their_names_differ(read):
    shapes = read("m,n,k,calls,name\n1,2,3,5,q\n4,5,6,,\n1,2,3,,q\n1,2,3,2,o\n")
    assert [(shape.name, shape.count) for shape in shapes] == [("q", 6), ("", 1), ("o", 2)]


@pytest.mark.parametrize(
    ("headings", "cells", "workload", "dtype"),
    [
        ("dtype", "", "", ""),
        ("dtype", "Half", "matmul-fp16", "float16"),
        ("Data Type", "BF16", "matmul-bf16", "bfloat16"),
        ("dtype", "float", "matmul-fp32", "float32"),
        ("dtype", "posit8", "matmul-posit8", "posit8"),
        ("dtype", "e5m2", "matmul-e5m2", "float8_e5m2"),
        ("type", "prefill", "", ""),
        ("type", "fp16", "matmul-fp16", "float16"),
        ("q_dtype_w", "torch.int8", "int8", "int8"),
        ("q_dtype_w", "torch.float8_e4m3fn", "fp8-tensor", "float8_e4m3fn"),
        ("dtype", "float8_e4m3fnuz", "fp8-tensor", "float8_e4m3fnuz"),
        ("dtype,out_dtype", "int8,bf16", "int8-scaled", "int8"),
        ("dtype,out_dtype", "bf16,fp32", "matmul-bf16-to-fp32", "bfloat16"),
        ("dtype,weight_dtype", "bf16,int8", "w8a16", "bfloat16*int8"),
        ("dtype", "fp16*uint4", "w4a16", "float16*int4"),
        ("dtype", "bf16*fp4", "wmxfp4a16", "bfloat16*float4_e2m1fn_x2"),
        ("dtype", "bf16*MXFP4", "wmxfp4a16", "bfloat16*mxfp4"),
        ("dtype,workload", "fp8,FP8-row", "fp8-row", "float8_e4m3fn"),
    ],
)
def test_types(read, headings, cells, workload, dtype):
    (shape,) = read(f"m,n,k,{headings}\n1,2,3,{cells}")
    assert (shape.workload, shape.dtype) == (workload, dtype)


def test_transposes_are_torchs_unless_the_table_is_a_blas_tools(read):
    with pytest.warns(match="torch's row-major"):
        assert read("m,n,k,transA,transB\n1,2,3,N,T\n1,2,3,true,0") == [
            Shape(1, 2, 3, layout="kk"),
            Shape(1, 2, 3, layout="mn"),
        ]
    with pytest.warns(match="column-major"):
        assert read("transA,transB,m,n,k,lda\nT,N,1,2,3,3") == [Shape(2, 1, 3, layout="kk")]


def test_what_is_not_read_is_named(read):
    with pytest.warns() as caught:
        assert read("run,m,n,k,M*N\n,1,2,3,2\nTotal,1,2,3,2\nMade in May\n") == [Shape(1, 2, 3)]
    messages = " ".join(str(warning.message) for warning in caught)
    assert all(word in messages for word in ("M*N", "Total", "Made in May"))


def test_rows_that_cannot_run_are_kept_with_the_reason(read):
    with pytest.warns(match="3 of the 4 shapes"):
        shapes = read(f"m,n,k,batch\n0,2,3,1\n1,2,3,0\n1,{2**31},3,1\n1,2,3,1")
    assert [shape.unsupported[:10] for shape in shapes] == [
        "M is 0, so",
        "batch is 0",
        "N is above",
        "",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("m,n,k\n1,2,3\n\n1,,3", "line 4: N is empty"),
        ("m,n,k\n1,2", "line 2: K is empty"),
        ("m,n,k\n-1,2,3", "line 2: M must be a whole number"),
        ("m,n,k\n1.5,2,3", "line 2: M must be a whole number"),
        ("m,n,k\n#DIV/0!,2,3", "line 2: M must be a whole number"),
        ("m,n,k\n4.096,2,3", "line 2: M is '4.096', which is ambiguous"),
        ("m;n;k\n4,000;2;3", "ambiguous"),
        ("m;n;k\n4.000;2;3", "ambiguous"),
        ("m,n,k\n1.28E+05,2,3", "may be rounded"),
        ("m,n,k\n" + "9" * 5000 + ",2,3", "M is too large"),
        ("m,n,k\n14,336,2,3", "line 2: 4 cells under 3 headings"),
        ("m,n,k,count\n8,2,048,64", "line 2: '048' looks like the end of 2,048"),
        ("m n k count\n8 2 048 64", "line 2: '048' looks like the end of 2 048"),
        ("name m n k count\nblock 2 8 64 64", "its name may be 'block 2'"),
        ("name m n k count\nfc 2 8 64 512", "its name may be 'fc 2'"),
        ("batch m n k count\n8 16 32 2", "unclear which are blank"),
        ("m n k batch count\n8 16 32 2", "unclear which are blank"),
        ("m,n,k\n1,2,3\nrank,wins,ties\n4,5,6", "line 3: ['rank', 'wins', 'ties'] has no sizes"),
        ("    m  n  k\n0   1  2  3\n.. .. .. ..\n99  4  5  6", "line 3: rows were left out"),
        ("M (thousands),N,K\n1,2,3", "the header has no column M"),
        ("shape,us\n8x16x32,1.5", "line 2: sizes with no header"),
        ("(M, N, K)  us\n(1, 4,096, 8)  2.5", "has 4 values under 3 names"),
        ("m,n,k,A,B\n1,2,3,4,5", "B may be an operand or the batch"),
        ("m,n,k,M\n1,2,3,4", "two columns give m"),
        ("m,n,k,layout\n1,2,3,TN", "layout 'TN' is ambiguous"),
        ("m,n,k,layout\n1,2,3,row", "layout must be one of"),
        ('m,n,k,name\n1,2,3,"open\n4,5,6,b\n', "line 3: a quote is left open"),
        ("Title\n16,4096,4096\n", "line 2: sizes with no header"),
        ("M;N;depth\n1;2;3\n", "line 1: the header has no column K"),
        ("m,n,k\n" + "note\n" * 101, "line 102: more than 100 rows"),
        ("some\nprose\n", "expected rows under a header with M, N and K"),
        ("m,n,k\n", "no shapes"),
        ("", "no shapes"),
        (gzip.compress(b"m,n,k\n1,2,3", mtime=0)[:-9], "cannot unpack"),
        (b"PK\x03\x04", "unpack it"),
        ("x" * (2**20 + 1), "line 1: longer than the limit"),
    ],
    ids=lambda value: ascii(value)[:30],
)
@pytest.mark.filterwarnings("ignore")
def test_bad_files_get_their_line_and_cause(read, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(content)


def test_limits(read, monkeypatch):
    monkeypatch.setattr(read_module, "MAX_SHAPES", 2)
    with pytest.raises(InputError, match="line 5: more than the limit of 2 distinct"):
        read("m,n,k\n1,1,1\n1,1,1\n2,1,1\n3,1,1\n")
    monkeypatch.setattr(read_module, "MAX_FILE_BYTES", 8)
    with pytest.raises(InputError, match="larger than the limit"):
        read("m,n,k\n1,1,1\n")


def test_unreadable_paths(tmp_path):
    for path in (tmp_path, tmp_path / "missing.csv", tmp_path / ("x" * 300)):
        with pytest.raises(InputError, match="cannot read"):
            read_shapes(path)


@pytest.mark.filterwarnings("ignore")
def test_damaged_tables_never_crash(read):
    rng = random.Random(0)
    refused = 0
    for _ in range(300):
        content = bytearray(TABLE.encode(rng.choice(["utf-8", "utf-16"])))
        for _ in range(3):
            content[rng.randrange(len(content))] = rng.choice(b'\x00\xff\xd8\n",;#.e-9 ')
        try:
            assert all(shape.m >= 0 for shape in read(bytes(content)))
        except InputError:
            refused += 1
    assert 0 < refused < 300
