"""Loads the mock CUDA and CUPTI of tests/fakes/gpu, and launches work through them."""

import ctypes
import functools
from pathlib import Path

LIBRARIES = Path(__file__).resolve().parents[4] / "build/mocks"
KERNEL, COPY_TO_DEVICE, COPY_TO_HOST, MEMSET, COPY_TO_PEER = range(5)
CALLS = {
    KERNEL: "cuLaunchKernel",
    COPY_TO_DEVICE: "cuMemcpyHtoDAsync_v2",
    COPY_TO_HOST: "cuMemcpyDtoHAsync_v2",
    MEMSET: "cuMemsetD8Async",
    COPY_TO_PEER: "cuMemcpyPeerAsync",
}


class Operation(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_int32) for name in ("kind", "device", "stream", "amount")),
        ("name", ctypes.c_char_p),
        *((name, ctypes.c_int64) for name in ("after_ns", "duration_ns", "start_ns", "end_ns")),
    ]


@functools.cache
def lasting(name):
    return name.encode()


def operation(what, duration_ns, device=0, stream=0, amount=1, after_ns=0):
    """Describes GPU work. `what` is a kernel's name, or a kind such as COPY_TO_HOST."""
    kind, name = (KERNEL, lasting(what)) if isinstance(what, str) else (what, None)
    return Operation(kind, device, stream, amount, name, after_ns, int(duration_ns))


class Cuda:
    def __init__(self, major=None, initialise=True, cupti=True):
        """By default, picks a major version of CUDA whose real CUPTI PyTorch has not loaded."""
        major = major or (12 if "libcupti.so.13" in Path("/proc/self/maps").read_text() else 13)
        # PyDLL keeps the interpreter's lock through a launch, as a short call into C does.
        self.driver = ctypes.PyDLL(str(LIBRARIES / "libcuda.so.1"))
        self.driver.mock_set_version(major * 1000 + 10)
        if cupti:
            self.cupti = ctypes.PyDLL(str(LIBRARIES / f"libcupti.so.{major}"))
        if initialise:
            self.driver.cuInit(0)

    def launch(self, *operations, call=None):
        """Several operations are a graph. Returns their starts and ends, in nanoseconds."""
        call = call or ("cuGraphLaunch" if len(operations) > 1 else CALLS[operations[0].kind])
        queued = (Operation * len(operations))(*operations)
        self.driver.mock_launch(lasting(call), queued, ctypes.c_size_t(len(queued)))
        return [(done.start_ns, done.end_ns) for done in queued]

    def fault(self, name):
        self.cupti.mock_fault(lasting(name))
