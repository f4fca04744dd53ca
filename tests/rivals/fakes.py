"""Installs stand-ins for the libraries into a folder."""

import textwrap


def install(site, distribution, version, files):
    info = site / f"{distribution.replace('-', '_')}-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {distribution}\nVersion: {version}\n")
    for name, source in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(textwrap.dedent(source))


def install_all(site, source):
    """Every library, as a package that runs `source`, or as a binary that cannot be loaded."""
    vendored = ("deep_gemm", "triton_kernels")
    files = {f"vllm/third_party/{name}/__init__.py": source for name in vendored}
    files |= {"vllm/_C_stable_libtorch.abi3.so": "", "vllm/__init__.py": "raise SystemExit(9)"}
    install(site, "vllm", "0.26.0", files)
    install(site, "humming-kernels", "0.1.19", {"humming/__init__.py": source})


# DeepGEMM's documented layouts, in plain torch. Rows of padding come back as NaN.
DEEP_GEMM = """
    import torch

    def set_pdl(on): pass

    def set_mk_alignment_for_contiguous_layout(rows):
        global alignment
        alignment = rows

    def _values(operand, rows_a_scale):
        if torch.is_tensor(operand):
            return operand.float()
        codes, scales = operand
        if rows_a_scale == 1:
            assert scales.stride() == (1, len(scales) + -len(scales) % 4)
        spread = scales.repeat_interleave(rows_a_scale, -2).repeat_interleave(128, -1)
        return codes.float() * spread[..., : codes.shape[-2], : codes.shape[-1]]

    def bf16_gemm_nt(a, b, d, disable_ue8m0_cast=False):
        d.copy_(_values(a, 1) @ _values(b, 128).T)

    def m_grouped_bf16_gemm_nt_contiguous(a, b, d, layout, use_psum_layout=False, **hints):
        a, b, start = _values(a, 1), _values(b, 128), 0
        d.fill_(float("nan"))
        for expert, weight in enumerate(b):
            if use_psum_layout:
                end = int(layout[expert])
                rows, start = slice(start, end), end + -end % alignment
            else:
                rows = (layout == expert) & (layout[::alignment] == expert).repeat_interleave(128)
            d[rows] = (a[rows] @ weight.T).bfloat16()

    fp8_gemm_nt = bf16_gemm_nt
    m_grouped_fp8_gemm_nt_contiguous = m_grouped_bf16_gemm_nt_contiguous
"""
