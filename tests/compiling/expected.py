"""What each kind of operand should become on each target. A new kind needs a line here."""

import triton

from crossgemm.backends.startup import version_pair

TRITON = version_pair(triton.__version__)
EMULATED, NO_MATRIX_WORK = "emulated", "no matrix work"
NO_FP8 = "unsupported: FP8 needs sm_89 or later, and this is sm_80"
NO_MX = "unsupported: MXFP8 is e4m3fn, and this chip multiplies float8_e4m3fnuz"

NATIVE = {
    "sm_80": "mma.sync",
    "sm_89": "mma.sync",
    "sm_90": "wgmma",
    "sm_100": "tcgen05",
    "sm_120": "mma.sync",
    "gfx942": "v_mfma",
    "gfx950": "v_mfma",
}
WITHOUT_FP4 = ("sm_80", "sm_89", "sm_90", "gfx942")
EXPECTED = {
    "16-bit": NATIVE,
    "int8": NATIVE | {"sm_100": "tcgen05" if TRITON >= (3, 8) else "mma.sync"},
    "fp8": NATIVE | {"sm_80": NO_FP8},
    "fp8, block": NATIVE | {"sm_80": NO_FP8},
    "fp8, mx": NATIVE | {"sm_80": NO_FP8, "sm_89": EMULATED, "sm_90": EMULATED, "gfx942": NO_MX},
    "float4_e2m1, mx": NATIVE | dict.fromkeys(WITHOUT_FP4, EMULATED),
    "float4_e2m1, group": NATIVE | dict.fromkeys((*WITHOUT_FP4, "gfx950"), EMULATED),
    "16-bit × packed weights": NATIVE,  # the kernel itself unpacks them to 16 bits
    "activation": dict.fromkeys(NATIVE, NO_MATRIX_WORK) | {"sm_80": NO_FP8, "gfx942": NO_MX},
}
# Hopper has no MX instruction, but its own kernel multiplies in FP8 and scales the sums itself.
OF_NATIVE_KERNELS = {kind: {"sm_90": "wgmma"} for kind in EXPECTED}
MUST_NOT_SPILL = ("sm_90", "sm_100", "gfx942")


def operand_kind(problem):
    """Workloads that multiply the same types, with scales applied in the same place, share one."""
    if problem.activation != "none":
        return "activation"
    kind = "fp8" if problem.is_fp8 else "16-bit" if problem.operand_bytes == 2 else problem.a_dtype
    if problem.a_dtype != problem.b_dtype:
        return f"{kind} × packed weights"
    return kind if problem.scaling in ("none", "tensor", "row") else f"{kind}, {problem.scaling}"


def outcome(row):
    if row.status != "ok":
        return f"{row.status}: {row.reason}"
    paths = {"native": row.code.matrix_instruction, "emulated": EMULATED, "none": NO_MATRIX_WORK}
    return paths[row.code.matrix_path]
