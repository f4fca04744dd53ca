"""GPTQ and AWQ tensors, packed here one nibble at a time as those projects lay them out."""

import pytest
import torch

import crossgemm

AWQ_COLUMNS = (0, 2, 4, 6, 1, 3, 5, 7)  # that nibbles 0 to 7 hold


def words(rows, order=range(8)):
    packed = [
        [
            sum(row[at + column] << 4 * nibble for nibble, column in enumerate(order))
            for at in range(0, len(row), 8)
        ]
        for row in rows.tolist()
    ]
    return torch.tensor(packed).to(torch.int32)


class Layer:
    def __init__(self, k=256, n=16, group=64):
        generator, groups = torch.manual_seed(k + group), -(-k // group)
        self.codes = torch.randint(16, (k, n), generator=generator)
        self.zeros = torch.randint(16, (groups, n), generator=generator)
        self.scales = torch.rand(groups, n, generator=generator).half()
        self.g_idx = torch.arange(k, dtype=torch.int32) // group

    def weight(self):
        return ((self.codes - self.zeros[self.g_idx]) * self.scales[self.g_idx].float()).T

    def gptq(self, less=0x11111111, each_less=0):
        qzeros = (words((self.zeros - each_less) % 16).long() - less).int()
        return words(self.codes.T).T, qzeros, self.scales

    def awq(self):
        return words(self.codes, AWQ_COLUMNS), words(self.zeros, AWQ_COLUMNS), self.scales


@pytest.mark.parametrize(
    ("k", "group"), [(256, 32), (256, 128), (512, 256), (200, 200), (2880, 128), (384, 192)]
)
def test_each_form_gives_the_same_weight(k, group):
    layer = Layer(k, group=group)
    for converted in (
        crossgemm.from_gptq(*layer.gptq()),
        crossgemm.from_gptq(*layer.gptq(), layer.g_idx),
        crossgemm.from_gptq(*layer.gptq(less=0), checkpoint_format="gptq_v2"),
        crossgemm.from_gptq(*layer.gptq(less=0, each_less=1), checkpoint_format="gptq_masked"),
        crossgemm.from_gptq(*layer.gptq(), layer.g_idx, group_size=-1 if group == k else group),
        crossgemm.from_awq(*layer.awq()),
        crossgemm.from_awq(*layer.awq(), group_size=-1 if group == k else group),
    ):
        assert torch.equal(converted.dequantize(), layer.weight())


def test_a_size_that_two_groupings_fit_is_not_guessed():
    layer = Layer(192, group=128)  # or two groups of 96
    with pytest.raises(ValueError, match="pass the checkpoint's group_size"):
        crossgemm.from_awq(*layer.awq())
    assert torch.equal(
        crossgemm.from_awq(*layer.awq(), group_size=128).dequantize(), layer.weight()
    )


def test_a_symmetric_layer_needs_no_zero_points():
    layer = Layer()
    layer.zeros.fill_(8)
    converted = crossgemm.from_gptq(*layer.gptq())
    assert converted.unpack()[2] is None
    assert torch.equal(converted.dequantize(), layer.weight())


def test_a_zero_point_of_0_borrows_from_its_neighbour():
    qweight, qzeros = words(torch.full((8, 32), 8)).T, torch.tensor([[0x7777776F]]).int()
    weight = crossgemm.from_gptq(qweight, qzeros, torch.ones(1, 8).half())
    assert weight.dequantize()[:, 0].tolist() == [8, 0, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("shape", [(4, 0), (0,)])
def test_empty_zero_points_are_eights(shape):
    layer, empty = Layer(), torch.empty(shape, dtype=torch.int32)
    layer.zeros.fill_(8)
    for converted in (
        crossgemm.from_awq(layer.awq()[0], empty, layer.scales),
        *(
            crossgemm.from_gptq(layer.gptq()[0], empty, layer.scales, checkpoint_format=format)
            for format in ("gptq", "gptq_v2", "gptq_masked")
        ),
    ):
        assert torch.equal(converted.dequantize(), layer.weight())


def test_what_cannot_be_converted_is_refused_by_name():
    layer = Layer()
    qweight, qzeros, scales = layer.gptq()
    for convert, message in (
        (lambda: crossgemm.from_gptq(*layer.gptq(), layer.g_idx.flip(0)), "desc_act"),
        (lambda: crossgemm.from_gptq(*layer.gptq(), layer.g_idx * 2), "groups of 64 from 0"),
        (lambda: crossgemm.from_gptq(qweight, qzeros.repeat(1, 2), scales), "8-bit GPTQ"),
        (lambda: crossgemm.from_gptq(qweight, qzeros[:, :1], scales), "2-bit GPTQ"),
        (lambda: crossgemm.from_gptq(*layer.gptq(), checkpoint_format="marlin"), "'marlin'"),
        (lambda: crossgemm.from_gptq(*layer.awq()), "is this an AWQ"),
        (lambda: crossgemm.from_awq(*layer.gptq()), "is this a GPTQ"),
        (lambda: crossgemm.from_awq(qweight.T, qzeros.T, scales.T), "gemv"),
        (lambda: crossgemm.from_awq(*Layer(group=16).awq()), "group size 16"),
        (lambda: crossgemm.from_awq(*layer.awq(), group_size=128), "4 groups do not fit K=256"),
    ):
        with pytest.raises(ValueError, match=message):
            convert()
