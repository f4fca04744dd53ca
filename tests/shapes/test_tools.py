"""What other tools print and save: their tables, named values, logs and traces."""

import json
import random
import re

import pandas as pd
import pytest
from tabulate import tabulate

from crossgemm.cli.shapes import command
from crossgemm.errors import InputError
from crossgemm.suite.shapes.models.load import load_model
from crossgemm.suite.shapes.select import shapes_of
from crossgemm.suite.workloads.cases import expand_cases

pytestmark = pytest.mark.filterwarnings("ignore")

BLAS_HEADER = "[0]:transA,transB,m,n,k,lda,a_type,b_type,d_type,scaleA,scaleB,us\n"
PREAMBLE = "Found 1 device\nwith 80.0 GB memory, clock 1400 MHz, bus 64, capability 9.4\n\n"
PROFILE = (
    "- {function: matmul, M: 40, N: 8, K: 72, lda: 72, transA: T, transB: N, a_type: f16_r,"
    " b_type: f16_r, d_type: f16_r, call_count: 5 }\n"
)
ONEDNN = (
    "onednn_verbose,v1,primitive,{},cpu,matmul,brg,undef,src:{} wei:{} dst:bf16::blocked:abc::f0"
    ",,,{},0.1\n"
)
MM_EVENT = '{"ph": "X", "name": "aten::mm", "args": {"Input Dims": [[8, 72], [72, 40]]}}'
MOE_HEADER = "token,model_dim,inter_dim,expert,topk,dtype,q_dtype_a,q_dtype_w,q_type,use_g1u1\n"


def brief(shape):
    return " ".join(
        str(part)
        for part in (
            shape.name,
            f"{shape.m}x{shape.n}x{shape.k}",
            shape.layout != "kk" and shape.layout,
            shape.batch != 1 and f"batch={shape.batch}",
            shape.count != 1 and f"count={shape.count}",
            shape.experts and f"E={shape.experts}",
            shape.workload,
        )
        if part
    )


FILES = {
    "a blank cell": (
        "op  batch  M   N   K  calls\n a         8  40  72      3",
        "8x40x72 count=3",
    ),
    "an index, with its spaces lost": ("m n k us\n0 8.0 40.0 72.0 1.5", "8x40x72"),
    "headings of two words": (
        "Layer name  Batch Size  M   N   K  GPU count\n"
        "   my gate           2  8  40  72          4",
        "my gate 8x40x72 batch=2",
    ),
    "a rate headed B": ("M,N,K,B [GB/s],count (%)\n8,40,72,900,50", "8x40x72"),
    "comments": ("name,M,N,K\n#was,1,2,3\n// up,1,2,3\n#2 up,8,40,72", "#2 up 8x40x72"),
    "layers named as statistics are": (
        "name,M,N,K\navg,2,4,6\nsum,4,8,6\nSum,6,12,12\nmean,3,6,6\nmean,2.5,6,6\nTotal,6,12,12",
        "avg 2x4x6; sum 4x8x6",
    ),
    "a summary below": (
        "M N K\n8 40 72\n\nband wins ties\n1 2 3\n\nK,N,M\n72,40,9",
        "8x40x72; 9x40x72",
    ),
    "an indexed summary below": (
        "   M   N   K\n0  8  40  72\nspeed:\n   best  worst  median\n0     1      2       3",
        "8x40x72",
    ),
    "prose between rows": (
        "M N K\n8 40 72\nRan 1 of 2 shapes in 9 s\n\nand now the rest\n9 40 72",
        "8x40x72; 9x40x72",
    ),
    "sizes in one cell": ("(M, K, N);us\n(8, 72, 40);1.5\naverage;1.5", "8x40x72"),
    "a product in one cell": ("|BxMxNxK|tile MxNxK|\n|-|-|\n|2x8x40x72|1x2x3|", "8x40x72 batch=2"),
    "CUTLASS": (
        "m,n,k,A,B,C,D,batch_count\n8,40,72,f16:column,f16:row,void:row,f16:row,3",
        "8x40x72 mn batch=3 matmul-fp16",
    ),
    "CUTLASS's arguments": (
        "Arguments: --m=8 --n=40 --k=72 \\\n  --A=s8:row --B=s8:column --D=s32:row --cta_m=128",
        "8x40x72 int8",
    ),
    "DeepBench": ("m   n  k   a_t  b_t\n40  8  72  0    1", "8x40x72 mn"),
    "joined runs of hipblaslt-bench": (
        (PREAMBLE + BLAS_HEADER + "  T,N,40,8,72,72,f8_r,f8_r,bf16_r,2,2,1.5\n") * 60,
        "8x40x72 count=60 fp8-row",
    ),
    "scales that no workload has": (
        "".join(
            f"hipblaslt-bench -m 40 -n 8 -k 72 --transA T -r f8_r --d_type f16_r --scaleA {mode}\n"
            for mode in (3, 5, 99)
        ),
        "8x40x72 mxfp8; 8x40x72 fp8-e4m3x32; 8x40x72 fp8-mode99",
    ),
    "a BLAS profile": (
        PROFILE + PROFILE.replace("matmul", "rocblas_trsm"),
        "8x40x72 count=5 matmul-fp16",
    ),
    "one call in three views": (
        "rocblas_hgemm,T,N,40,8,72,1,0x10,72,0x20,72,0,0x30,40,atomics_allowed\n"
        "rocblas-bench -f gemm -r f16_r --transposeA T -m 40 -n 8 -k 72\n"
        + PROFILE.replace("count: 5", "count: 1"),
        "8x40x72 matmul-fp16",
    ),
    "rocBLAS's trace": (
        "rocblas_gemm_strided_batched_ex,N,N,40,8,72,1,0x10,bf16_r,40,9,0x20,bf16_r,72,9,0,0x30,"
        "bf16_r,40,9,0x30,bf16_r,40,9,6,f32_r,0,0,none\n",
        "8x40x72 kn batch=6 matmul-bf16",
    ),
    "hipBLASLt's trace": (
        "[HIPBLASLT][7][Trace][rocblaslt_matmul] Adesc=[type=R_16BF rows=40 cols=72]"
        " Bdesc=[type=R_16BF rows=72 cols=8] Ddesc=[type=R_16BF rows=40 cols=8 batch_count=2]"
        " computeDesc=[transA=OP_N transB=OP_N]",
        "8x40x72 kn batch=2 matmul-bf16",
    ),
    "oneDNN": (
        "".join(
            ONEDNN.format(stage, f"bf16::blocked:{a}::f0", f"bf16:a:blocked:{b}::f0", sizes)
            for stage, a, b, sizes in (
                ("create:cache_miss", "abc", "abc", "1x1x1:1x1x1"),
                ("exec", "acb", "abc", "3x8x72:3x72x40"),
                ("exec", "abc", "aCB16b64c2b", "3x8x72:1x72x40:3x8x40"),
            )
        ),
        "8x40x72 mn batch=3 matmul-bf16; 24x40x72 matmul-bf16",
    ),
    "benchdnn": (
        '--matmul --dt=f16,s8:s8:s32 --wtag=ab\n8x72:72x40_n"up"\n--reset\n9x72:72x40\n',
        "8x40x72 kn matmul-fp16; 8x40x72 kn int8; 9x40x72",
    ),
    "Inductor": (
        "[rank0]: AUTOTUNE baddbmm(2x8x40, 2x8x72, 2x72x40)\n"
        "strides: [0, 0, 1], [s0, 72, 1], [2880, 40, 1]\ndtypes: half, half, half\n"
        "  triton_bmm_1 0.01 ms BLOCK_K=32, BLOCK_M=16, BLOCK_N=64\n"
        "AUTOTUNE convolution(1x3x8x8, 4x3x1x1)\nstrides: [1], [1]\ndtypes: half, half\n"
        "AUTOTUNE scaled_mm(8x72, 72x40, 8x1, 1x40)\ndtypes: e4m3, e4m3, torch.float32, f32\n"
        "AUTOTUNE mm(9x72, 72x40)\n",
        "8x40x72 kn batch=2 matmul-fp16; 8x40x72 fp8-row; 9x40x72",
    ),
    "AITER's misses": (
        "[aiter] shape is M:8, N:40, K:72, not found in a8w8_blockscale_tuned_gemm.csv\n"
        "[aiter] shape is M:9, N:40, K:72 dtype='torch.float16' otype='torch.float16' bias=True\n",
        "8x40x72 fp8-block; 9x40x72 matmul-fp16",
    ),
    "AITER's experts": (
        MOE_HEADER + "4,72,20,6,2,bf16,fp8,fp8,QuantType.per_1x128,1\n1,72,20,6,3,bf16,,,,0",
        "8x40x72 E=6 moe-fp8; 8x72x20 E=6 moe-fp8; 3x20x72 E=6 moe-bf16; 3x72x20 E=6 moe-bf16",
    ),
    "named values": (
        "shape: M=8 N=1,040 K=72. tile: m=128, n=64, k=32\nBLOCK_M=1 BLOCK_N=2 BLOCK_K=3\n"
        '{"k": 72, "n": 40, "m": 9, "name": "Up", "batch": 2}\n(M, K, N) = (7, 72, 40)',
        "8x1040x72; Up 9x40x72 batch=2; 7x40x72",
    ),
    "a program's output beside a library's": (
        "run m=8 n=40 k=72\nrun m=x n=y k=z\nhipblaslt-bench -m 40 -n 8 -k 72 --transA T",
        "8x40x72",
    ),
}


@pytest.mark.parametrize(("content", "expected"), FILES.values(), ids=FILES)
def test_each_kind_of_file(read, content, expected):
    assert "; ".join(map(brief, read(content))) == expected


@pytest.mark.parametrize("seed", range(25))
def test_a_printed_frame_gives_its_rows_back(read, seed):
    rng = random.Random(seed)
    sizes = [tuple(rng.randint(1, 10 ** rng.randint(1, 5)) for _ in "mnk") for _ in range(12)]
    frame = pd.DataFrame(sizes, columns=list("MNK"), dtype=rng.choice([int, float]))
    for name in rng.sample(["Our Kernel", "cuBLAS (TFLOPS)", "us", "x"], rng.randint(0, 3)):
        frame[name] = [rng.random() * 100 for _ in sizes]
    frame = frame[rng.sample(list(frame), len(frame.columns))]
    frame.index += rng.choice([0, 1, 95])
    for text in (
        frame.to_string(),
        frame.to_string(index=False),
        frame.to_csv(),
        *(tabulate(frame, "keys", style) for style in ("simple", "plain", "psql", "github")),
    ):
        assert [(one.m, one.n, one.k) for one in read(f"speed:\n{text}")] == sizes, text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ok\nm=1,16 n=2 k=3", "line 2: M must be a whole number"),
        ("m=4k n=2 k=3", "line 1: M must be a whole number"),
        ("m=1 n=2 k=3, then m=4", "m is given twice"),
        ("AUTOTUNE mm(8x72, 64x40)\n", "line 1: mm cannot multiply"),
        ("AUTOTUNE mm(8x72, 72x4", "was it cut short?"),
        ("rocblas_gemm_ex,N,N,1,2,3,1,0x10,f16_r,", "was it cut short?"),
        ("--matmul 8x72:64x40", "the sizes disagree"),
        (MOE_HEADER + "1,8,8,2,3", "topk must be from 1 to the 2 experts"),
        ('{"traceEvents": [{"name": "aten::mm", "args": {}}]}', "record_shapes=True"),
        ('{"traceEvents": [{"name": "aten::mm", "args": 3}]}', "not as torch.profiler writes it"),
        ('{"traceEvents": [{"name": "aten::relu"}, {"na', "was the trace cut short?"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_read_is_named(read, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(content)


def test_a_trace_of_a_real_program(tmp_path):
    import torch

    x, weight = torch.ones(3, 8, 72), torch.ones(40, 72)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True
    ) as profile:
        for _ in range(2):
            torch.nn.functional.linear(x, weight, torch.ones(40))
        torch.bmm(x.mT, x)
        with torch.autocast("cpu"):
            torch.mm(weight, weight.T.contiguous())
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    assert list(map(brief, shapes_of(str(tmp_path / "trace.json"), None, 1, 1))) == [
        "24x40x72 count=2 matmul-fp32",
        "72x72x8 mn batch=3 matmul-fp32",
        "40x40x72 kn matmul-bf16",
    ]


def test_a_trace_may_be_one_line_beyond_the_limit(read):
    arguments = {
        "Input Dims": [[8, 72], [72, 40], [8, 1]],
        "Input type": ["c10::Float8_e4m3fn"] * 2,
    }
    events = [{"ph": "X", "name": "aten::_scaled_mm", "args": arguments, "pad": "x" * 2**19}] * 3
    assert list(map(brief, read(json.dumps({"traceEvents": events})))) == [
        "8x40x72 count=3 fp8-row"
    ]


@pytest.mark.parametrize("name", ["trace.json", "trace.md"])
@pytest.mark.parametrize("form", ['{"traceEvents": [%s]}', "[%s]"])
def test_a_trace_may_stand_in_a_markdown_fence(write, name, form):
    path = str(write(f"```json\n{form % MM_EVENT}\n```\n", name))
    assert list(map(brief, shapes_of(path, None, 1, 1))) == ["8x40x72"]
    with pytest.raises(InputError, match="a profiler's trace, not a model; give it to --shapes"):
        load_model(path)


@pytest.mark.parametrize("fault", ['{"dur": NaN}', '{"dur": 1,}', ""])
def test_a_whole_trace_that_is_not_json_is_not_called_cut_short(read, fault):
    with pytest.raises(InputError, match="no NaN, trailing comma") as refusal:
        read(f'{{"traceEvents": [{MM_EVENT}, {fault}]}}')
    assert "cut short" not in str(refusal.value)


def test_a_trace_that_ends_anywhere_is_called_cut_short(read):
    for end in range(len(MM_EVENT)):
        with pytest.raises(InputError, match="was the trace cut short"):
            read('{"traceEvents": [' + MM_EVENT[:end])


def test_a_profile_is_no_model_despite_its_suffix(write):
    assert len(shapes_of(str(write("# calls\n---\n" + PROFILE, "profile.yaml")), None, 1, 1)) == 1


def test_a_tables_experts_are_for_the_moe_workloads_alone(read):
    shapes = read("E,M,N,K,top_k\n48,96,64,32,3")
    for workload, experts, top_k in (("moe-fp8", 48, "3"), ("int8", 0, None)):
        ((case, _),) = expand_cases(shapes, [workload], "")
        assert (case.experts, case.options.get("top_k")) == (experts, top_k)


def test_listed_experts_read_back(read, write, capsys):
    table = MOE_HEADER + "4,64,32,6,2,bf16,bf16,fp4,QuantType.per_1x32,1"
    command(str(write(table, "moe.csv")), format="csv")
    shapes = read(capsys.readouterr().out)
    assert shapes == read(table)
    assert {case.options["weights"] for case, _ in expand_cases(shapes, [], "")} == {"wmxfp4a16"}


def test_damaged_files_never_crash(read):
    rng, refused = random.Random(0), 0
    for content, _ in [*FILES.values()] * 12:
        damaged = list(content[:900])
        for _ in range(3):
            damaged[rng.randrange(len(damaged))] = rng.choice([*'\n ,:=x()["0-#', ""])
        try:
            assert all(shape.m >= 0 for shape in read("".join(damaged)))
        except InputError:
            refused += 1
    assert 0 < refused < 12 * len(FILES)
