"""The calls to the CUDA driver that load and launch a kernel."""

import ctypes
from typing import Any, NamedTuple

from cuda.bindings import driver

from crossgemm.kernels.sm90.nvrtc import Binary

TENSOR_MAP_BYTES = 128
ELEMENTS = {
    1: driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT8,
    2: driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16,
    4: driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT32,
}
SWIZZLES = {
    0: driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_NONE,
    32: driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_32B,
    64: driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_64B,
    128: driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
}

_functions: dict[tuple[str, int], Any] = {}


def checked(status: Any, *results: Any) -> Any:
    if status:
        raise RuntimeError(f"the CUDA driver says {status.name}")
    return results[0] if results else None


def enter_device(index: int) -> None:
    """A thread that has not used the device yet has no context."""
    if not int(driver.cuCtxGetCurrent()[1]):
        context = checked(*driver.cuDevicePrimaryCtxRetain(checked(*driver.cuDeviceGet(index))))
        checked(*driver.cuCtxSetCurrent(context))


def load(binary: Binary, device_index: int) -> Any:
    key = binary.hash, device_index
    if key not in _functions:
        module = checked(*driver.cuModuleLoadData(binary.asm["cubin"]))
        function = checked(*driver.cuModuleGetFunction(module, binary.name.encode()))
        most_shared = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(*driver.cuFuncSetAttribute(function, most_shared, binary.metadata.shared))
        _functions[key] = function
    return _functions[key]


def launch_config(binary: Binary, blocks: int, is_dependent: bool) -> Any:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.blockDimX = blocks, 32 * binary.metadata.num_warps
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    config.sharedMemBytes = binary.metadata.shared
    if is_dependent:
        early = driver.CUlaunchAttribute()
        early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [early], 1
    return config


def resident_clusters(binary: Binary, function: Any, cluster_size: int) -> int:
    """How many run at once. A cluster needs SMs of one GPC, and chips differ in those."""
    config = launch_config(binary, cluster_size, is_dependent=False)
    return checked(*driver.cuOccupancyMaxActiveClusters(function, config))


class Boxes(NamedTuple):
    """How TMA cuts up [experts, rows, columns]. Each tuple goes from the columns outwards."""

    sizes: tuple[int, int, int]
    stride_bytes: tuple[int, int]
    box: tuple[int, int]
    swizzle_bytes: int
    element_bytes: int = 1

    def encode(self, at: int, address: int) -> Any:
        """Writes the tensor map to host memory, and returns it as the driver takes it."""
        # cuda.bindings would write it to memory of its own, which is not on the 64 bytes it needs.
        status = ctypes.CDLL("libcuda.so.1").cuTensorMapEncodeTiled(
            ctypes.c_void_p(at),
            int(ELEMENTS[self.element_bytes]),
            len(self.sizes),
            ctypes.c_void_p(address),
            (ctypes.c_uint64 * 3)(*self.sizes),
            (ctypes.c_uint64 * 2)(*self.stride_bytes),
            (ctypes.c_uint32 * 3)(*self.box, 1),
            (ctypes.c_uint32 * 3)(1, 1, 1),
            int(driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
            int(SWIZZLES[self.swizzle_bytes]),
            int(driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B),
            int(driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        )
        checked(driver.CUresult(status))
        return driver.CUtensorMap(_ptr=at)
