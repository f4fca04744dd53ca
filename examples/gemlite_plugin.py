"""GemLite's int4 kernels as a rival. With `pip install gemlite`:

crossgemm run --plugin examples/gemlite_plugin.py --workload w4a16
"""

import gemlite
import torch

import crossgemm

TYPES = {torch.float16: gemlite.DType.FP16, torch.bfloat16: gemlite.DType.BF16}


def repack(a, weight):
    """Returns tensors, not the layer, so that the suite can put new data in the same buffers."""
    (n, k), group_size, dtype = weight.shape, weight.group_size, TYPES[a.dtype]
    if k % group_size:
        raise crossgemm.Unsupported("GemLite needs whole groups")
    codes, scales, zeros = weight.unpack()
    layer = gemlite.GemLiteLinear(4, group_size, k, n, dtype, dtype)
    zeros = 8 if zeros is None else zeros.to(a.dtype).contiguous()
    layer.pack(codes.contiguous(), scales.contiguous(), zeros)
    return a, layer.get_tensor_args(), layer.get_meta_args()


@crossgemm.provider("gemlite", workloads=["w4a16"], prepare=repack)
def forward(a, tensors, options):
    return gemlite.forward_functional(a, None, tensors, options)
