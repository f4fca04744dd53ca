"""A feed-forward block in FP8, in two launches, and then a mixture of experts.

python examples/ffn.py      # without a GPU, set TRITON_INTERPRET=1
"""

import torch
from torch.nn.functional import silu

import crossgemm

TOKENS, HIDDEN, WIDTH, EXPERTS, TOP_K = 16, 128, 256, 4, 2
DEVICE = torch.accelerator.current_accelerator(check_available=True) or "cpu"


def fp8_ffn(x, gate, up, down):
    # Once, when the model is loaded. A linear layer keeps its weight as [N,K], and `b` is [K,N].
    (gate, gate_scales), (up, up_scales), (down, down_scales) = (
        crossgemm.quantize(weight.T, "fp8-block", operand="b") for weight in (gate, up, down)
    )
    gate_up = crossgemm.pack_swiglu(gate.T, up.T, scales=(gate_scales.T, up_scales.T))

    a, scale_a = crossgemm.quantize(x, "fp8-block")
    hidden, hidden_scales = crossgemm.swiglu_matmul(a, gate_up, scale_a)
    return crossgemm.scaled_matmul(hidden, down, hidden_scales, down_scales)


def moe(x, gate, up, down, shares, choices):
    gate_up = crossgemm.pack_swiglu(gate, up)  # once

    # Sorting the choices gives each expert a run of rows. The host never learns how long.
    experts, order = choices.flatten().sort()
    every_expert = torch.arange(EXPERTS, device=x.device)
    offsets = torch.searchsorted(experts, every_expert, right=True, out_int32=True)
    tokens = order // TOP_K
    hidden = crossgemm.grouped_matmul(x, gate_up, offsets, tokens)
    rows = crossgemm.grouped_matmul(hidden, down.mT, offsets)
    return torch.zeros_like(x).index_add_(0, tokens, rows * shares.flatten()[order, None])


def plain_ffn(x, gate, up, down):
    x, gate, up, down = (one.float() for one in (x, gate, up, down))
    return (silu(x @ gate.mT) * (x @ up.mT)) @ down.mT


def random(*shape, size=1.0):
    return (torch.randn(shape, device=DEVICE) * size).bfloat16()


def check(name, found, wanted, limit):
    error = float((found - wanted).norm() / wanted.norm())
    print(f"{name}: {error:.2%} from torch in float32")
    assert error < limit


def main():
    torch.manual_seed(0)
    x = random(TOKENS, HIDDEN)
    gate, up = (random(EXPERTS, WIDTH, HIDDEN, size=HIDDEN**-0.5) for _ in range(2))
    down = random(EXPERTS, HIDDEN, WIDTH, size=WIDTH**-0.5)
    by_expert = plain_ffn(x, gate, up, down)

    # Nearly all of this error is the rounding of five tensors to FP8.
    check("FP8 FFN", fp8_ffn(x, gate[0], up[0], down[0]), by_expert[0], limit=0.1)

    shares, choices = random(TOKENS, EXPERTS).softmax(1).topk(TOP_K)
    chosen = by_expert[choices, torch.arange(TOKENS, device=DEVICE)[:, None]]
    wanted = (chosen * shares[..., None]).sum(1)
    check("bf16 MoE", moe(x, gate, up, down, shares, choices), wanted, limit=0.01)


if __name__ == "__main__":
    main()
