import itertools
import random
import re
from pathlib import Path

import pytest

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files.read import read_shapes
from crossgemm.suite.shapes.shape import Shape

BF16 = {"workload": "matmul-bf16", "dtype": "bfloat16"}


def cublaslt(a, b, d, compute="", types=("R_16BF",) * 3, extra=("",) * 3, call="Trace][cublasLt"):
    """A log line for matrices of these (rows, cols)."""
    a, b, d = (
        f"[type={kind} rows={rows} cols={cols} ld={rows + 8}{more}]"
        for (rows, cols), kind, more in zip((a, b, d), types, extra, strict=True)
    )
    return (
        f"[2026-01-05 10:00:00][cublasLt][41][{call}Matmul] A=0X7F00 Adesc={a} B=0X7F10 Bdesc={b}"
        f" C=0X0 Cdesc={d} D=0X7F20 Ddesc={d} computeDesc=[computeType=COMPUTE_32F{compute}]"
        " algo=[algoId=66 tile=MATMUL_TILE_64x8] workSpace=0X0 beta=0 outOfPlace=0 stream=0X0\n"
    )


def logs_of(m, n, k, layout, batch):
    """What each library logs for torch's [m,k] @ [k,n]: the column-major Bᵀ Aᵀ."""
    # Seen as column-major, a matrix's rows are its contiguous dimension.
    first, trans_a = ((k, n), "T") if layout[1] == "k" else ((n, k), "N")
    second, trans_b = ((k, m), "N") if layout[0] == "k" else ((m, k), "T")
    batches = (f" batchCount={batch} stridedBatchOffset=4096",) * 3
    return (
        cublaslt(first, second, (n, m), f" transa=OP_{trans_a} transb=OP_{trans_b}", extra=batches),
        f"hipblaslt-bench --api_method c -m {n} -n {m} -k {k} --lda 64 --alpha -1.0 --transA"
        f" {trans_a} --transB {trans_b} --batch_count {batch} --a_type bf16_r --b_type bf16_r\n",
        f"./rocblas-bench -f gemm_strided_batched_ex -r bf16_r --transposeA {trans_a} --transposeB"
        f" {trans_b} --sizem={n} -n {m} -k {k} --batch {batch} --flags 0\n",
        f"GemmStridedBatchedTunableOp_BFloat16_{trans_a}{trans_b},"
        f"{(trans_a + trans_b).lower()}_{n}_{m}_{k}_B_{batch}_ld_8_8_8,Default,0.1\n",
    )


LINEAR = cublaslt((64, 32), (64, 16), (32, 16), " transa=OP_T")  # x[16,64] @ W[32,64].T


@pytest.mark.parametrize("layout", ["kk", "kn", "mk", "mn"])
@pytest.mark.parametrize("resave", [str, str.upper, str.lower, lambda text: "\ufeffTitle\n" + text])
def test_every_log_gives_back_torchs_call(read, layout, resave):
    m, n, k, batch = random.Random(layout).sample(range(2, 9999), 4)
    logs = logs_of(m, n, k, layout, batch)
    for log in logs:
        assert read(resave(log)) == [Shape(m, n, k, batch, layout, **BF16)], log
    assert read("step 1\n\n".join(logs)) == [Shape(m, n, k, batch, layout, count=4, **BF16)]


def test_cublaslt_counts_traced_matmuls_only(read):
    log = (
        LINEAR
        + LINEAR.replace("[Trace]", "[Api]")
        + LINEAR.replace("Matmul]", "MatmulAlgoGetHeuristic]")
        + LINEAR.replace("Matmul]", "MatrixTransform]")
        + LINEAR.replace("cublasLtMatmul", "cublasLtTSTMatmul").replace("0X7F", "0X55")
        + f"(worker 3) {LINEAR.strip()}{LINEAR}"
    )
    assert read(log) == [Shape(16, 32, 64, count=4, **BF16)]


@pytest.mark.parametrize(
    ("types", "compute", "workload"),
    [
        ("16F 16F 16F", "", "matmul-fp16"),
        ("16F 16F 32F", "", "matmul-fp16-to-fp32"),
        ("32F 32F 32F", "", "matmul-fp32"),
        ("32F 32F 32F", "_FAST_TF32", "matmul-tf32"),
        ("8I 8I 32I", "", "int8"),
        ("8F_E4M3 8F_E4M3 16BF", " aScalePointer=0x7f aScaleMode=SCALAR_32F", "fp8-tensor"),
        ("8F_E4M3 8F_E4M3 8F_E4M3", "", "fp8-tensor-to-fp8"),
        ("8F_E4M3 8F_E4M3 16BF", " aScaleMode=OUTER_VEC_32F bScaleMode=OUTER_VEC_32F", "fp8-row"),
        ("8F_E4M3 8F_E4M3 16BF", " aScaleMode=BLK128x128_32F bScaleMode=VEC128_32F", "fp8-block"),
        ("8F_E4M3 8F_E4M3 16BF", " aScaleMode=VEC32_UE8M0", "mxfp8"),
        ("4F_E2M1 4F_E2M1 16BF", " aScaleMode=VEC16_UE4M3", "nvfp4"),
        ("8F_E4M3 8F_E5M2 16BF", "", "matmul-e5m2-fp8"),
    ],
)
def test_cublaslt_types(read, types, compute, workload):
    types = [f"R_{kind}" for kind in types.split()]
    (shape,) = read(cublaslt((32, 64), (64, 16), (32, 16), compute, types))
    assert shape.workload == workload


def test_cublaslt_row_major_calls_are_already_in_torchs_terms(read):
    for a_transposed, b_transposed in itertools.product([False, True], repeat=2):
        line = cublaslt(
            (64, 16) if a_transposed else (16, 64),
            (32, 64) if b_transposed else (64, 32),
            (16, 32),
            " transa=OP_T" * a_transposed + " transb=OP_T" * b_transposed,
            extra=(" order=ORDER_ROW",) * 3,
        )
        layout = "km"[a_transposed] + "nk"[b_transposed]
        assert read(line) == [Shape(16, 32, 64, layout=layout, **BF16)]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (LINEAR.replace("ld=72", "ld=72 order=ORDER_COL32"), "tiled storage (ORDER_COL32)"),
        ("hipblaslt-bench --grouped_gemm -m 8 -m 16 -n 4 -n 4 -k 2 -k 2", "a grouped GEMM"),
        ("rocblas-bench -f gemm -m 8 -n 0 -k 2", "M is 0"),
    ],
)
def test_calls_that_cannot_run_are_kept(read, line, reason):
    with pytest.warns(match="cannot run"):
        (shape,) = read(line)
    assert shape.unsupported.startswith(reason)


@pytest.mark.parametrize(
    ("flags", "workload"),
    [
        ("", ""),
        ("-r h", "matmul-fp16"),
        ("-r f32_r --compute_type xf32_r", "matmul-tf32"),
        ("--a_type i8_r --b_type i8_r --d_type i32_r", "int8"),
        ("--scaleA 2 --scaleB 2 --a_type i8_r --b_type i8_r --d_type bf16_r", "int8-scaled"),
        ("--scaleA --scaleB --a_type f8_r --b_type f8_r --d_type f16_r", "fp8-tensor"),
        ("--scaleA 2 --scaleB 2 --a_type f8_fnuz_r --b_type f8_fnuz_r", "fp8-row"),
        ("--scaleA 3 --scaleB 3 --a_type f4_r --b_type f4_r --d_type bf16_r", "mxfp4"),
        ("--a_type f8_r --b_type f16_r --d_type f16_r", "wfp8a16"),
    ],
)
def test_bench_types(read, flags, workload):
    (shape,) = read(f"hipblaslt-bench -m 1 -n 2 -k 3 {flags}")
    assert shape.workload == workload


def test_bench_scripts_and_counted_logs(read):
    log = (
        "# hipblaslt-bench -m 9 -n 9 -k 9\n"
        "    120 /opt/rocm/bin/hipblaslt-bench -m 1 -n 2 -k 3\n"
        "transA,transB,M,N,K\nN,N,7,7,7\n"
        "rocblas-bench -f gemm \\\n\t-m 1 -n 2 \\\n\t-k 3 --batch_count 5 >> out.txt\n"
        "./rocblas-bench -f axpy -r f32_r -n 100\n"
    )
    with pytest.warns(match="skipping calls to 'axpy'"):
        assert read(log) == [Shape(2, 1, 3, layout="kn", count=121)]


@pytest.mark.parametrize(
    ("row", "workload"),
    [
        ("GemmTunableOp_Half_TN,tn_32_16_64", "matmul-fp16"),
        ("GemmTunableOp_tf32_TN;tn_32_16_64_ld_64_64_32;Default;0,1", "matmul-tf32"),
        ('"tn_32_16_64_ld_64_64_32","GemmAndBiasTunableOp_BFloat16_TN"', "matmul-bf16"),
        ("GemmTunableOp_c10::complex<float>_TN\ttn_32_16_64", "matmul-complex64"),
        ("ScaledGemmTunableOp_{0}_{0}_Half_TN,tn_32_16_64_ld_1_1_1_rw_0_bias_None", "fp8-tensor"),
        ("ScaledGemmTunableOp_{0}_{0}_BFloat16_TN,tn_32_16_64_ld_1_1_1_rw_1_bias_Half", "fp8-row"),
        ("ScaledGemmTunableOp_{0}_{0}_{0}_TN,tn_32_16_64", "fp8-tensor-to-fp8"),
    ],
)
def test_tunableop_rows(read, row, workload):
    (shape,) = read("Validator,PT_VERSION,2.9.0\n" + row.format("Float8_e4m3fnuz"))
    assert (shape.m, shape.n, shape.k, shape.layout, shape.workload) == (16, 32, 64, "kk", workload)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LINEAR[: LINEAR.index("transa")], "was it cut short?"),
        (LINEAR.replace(" transa=OP_T", ""), "the sizes disagree"),
        (LINEAR.replace("rows=64", "rows=?"), "Adesc's rows must be a whole number"),
        ("hipblaslt-bench -m 1 -n 2", "the command has no -k"),
        ("hipblaslt-bench -m $M -n 2 -k 3", "-m must be a whole number"),
        ("hipblaslt-bench -m -1 -n 2 -k 3", "-m must be a whole number"),
        ("hipblaslt-bench -m 1 -m 4 -n 2 -k 3", "m is given twice"),
        ("hipblaslt-bench -m 1 -n 2 -k 3 --transA X", "transA must be N, T or C"),
        ("GemmTunableOp_Half_TN,tn_32_16", "has no sizes"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_calls_get_their_line_and_cause(read, line, message):
    with pytest.raises(InputError, match=f"line 2: .*{re.escape(message)}"):
        read(LINEAR + line)


def test_a_log_that_torch_wrote_on_an_h100():
    """The program called linear three times, then mm, bmm, four _scaled_mm and _int_mm."""
    shapes = read_shapes(Path(__file__).with_name("h100_cublaslt.log"))
    assert [(s.workload, s.m, s.n, s.k, s.batch, s.layout, s.count) for s in shapes] == [
        ("matmul-bf16", 48, 1024, 4096, 1, "kk", 3),
        ("matmul-fp16", 96, 2048, 512, 1, "kn", 1),
        ("matmul-bf16", 128, 320, 64, 6, "kn", 1),
        ("fp8-tensor", 32, 768, 2048, 1, "kk", 2),
        ("fp8-row", 64, 512, 1024, 1, "kk", 1),
        ("fp8-block", 256, 384, 1024, 1, "kk", 1),
        ("int8", 80, 640, 256, 1, "kk", 1),
    ]
