import pytest
import torch

from crossgemm.suite.rivals import alignment
from crossgemm.suite.rivals.interface import Gemm, Tokens

pytestmark = pytest.mark.triton


def routed(seed, device):
    """Gathered FP8 rows, with empty experts and a last token that has fewer choices."""
    generator = torch.Generator().manual_seed(seed)
    experts, top_k, m, k = 3 + 2 * seed, 1 + seed % 3, 7 + 6 * seed, 384
    chosen = torch.rand(-(-m // top_k), experts - 1, generator=generator).topk(top_k).indices
    chosen = (chosen + (chosen >= seed)).flatten()[:m]
    values = torch.randint(0, 120, (-(-m // top_k), k), generator=generator, dtype=torch.uint8)
    tokens = Tokens(
        values.view(torch.float8_e4m3fn),
        torch.rand(3, len(values), generator=generator).mT,
        chosen.bincount(minlength=experts).cumsum(0).int(),
        (chosen.argsort(stable=True) // top_k).int(),
    )
    gemm = Gemm("fp8-block", m, 8, k, torch.bfloat16, experts=experts, top_k=top_k)
    return gemm, Tokens(*(one.to(device) for one in tokens)), chosen.sort().values.tolist()


def expected_slots(owners, tile):
    """Each slot's row, or None."""
    slots = []
    for expert in sorted(set(owners)):
        slots += [row for row, owner in enumerate(owners) if owner == expert]
        slots += [None] * (-len(slots) % tile)
    return slots


@pytest.mark.parametrize(("seed", "tile"), [(0, 8), (1, 24), (2, 8), (3, 16)])
def test_slots_list_each_experts_rows_in_whole_tiles(backend, seed, tile):
    gemm, tokens, owners = routed(seed, backend.torch_device)
    tokens, no_row = alignment.in_router_order(gemm, tokens), len(tokens.values) * gemm.top_k
    numbers, slots = tokens.sources.tolist(), expected_slots(owners, tile)
    assert sorted(numbers) == list(range(gemm.m))

    found = alignment.list_slots(gemm, tile, tokens, each_slot=bool(seed % 2))
    assert found.used.item() == len(slots)
    slots += [None] * (len(found.rows) - len(slots))
    assert found.rows.tolist() == [no_row if row is None else numbers[row] for row in slots]
    experts = [-1 if row is None else owners[row] for row in slots]
    assert found.experts.tolist() == experts[:: 1 if seed % 2 else tile]


@pytest.mark.parametrize("seed", range(3))
def test_rows_and_scales_are_copied_to_their_slots(backend, seed, monkeypatch):
    monkeypatch.setattr(alignment, "MOST_WORDS", 64)  # a row then takes several steps
    gemm, tokens, owners = routed(seed, backend.torch_device)
    slots, places = expected_slots(owners, 8), alignment.padded_places(gemm, 8, tokens)
    assert places.tolist() == [slots.index(row) for row in range(gemm.m)]

    padded = alignment.copy_to_slots(gemm, 8, tokens)
    codes = (one.values.view(torch.uint8) for one in (padded, tokens))
    assert torch.equal(next(codes)[places], next(codes)[tokens.sources])
    assert torch.equal(padded.scales[places], tokens.scales[tokens.sources])
    for expert, end in enumerate(padded.ends.tolist()):
        start = len(expected_slots([owner for owner in owners if owner < expert], 8))
        assert end == start + owners.count(expert)


@pytest.mark.parametrize(("m", "experts", "slots"), [(3, 40, 24), (17, 2, 24), (18, 2, 32)])
def test_there_are_slots_for_the_worst_routing_and_no_more(m, experts, slots):
    assert alignment.slot_count(Gemm("bf16", m, 8, 8, torch.bfloat16, experts=experts), 8) == slots
