"""CUDA streams as the array libraries name them. A handle is a CUstream, as an integer."""

import sys
from typing import Any

# support.mojo reads 0 as MAX's own stream, so the default stream is passed as CU_STREAM_LEGACY.
OWN_STREAM = 0
DEFAULT_STREAM = 1
# RUNE_DRY_RUN of convention.h.
DRY_RUN = -2


def stream_handle(stream: Any) -> int:
    """Read the `stream=` of a call."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        stream = (protocol() if callable(protocol) else protocol)[1]
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle) is not int:
        raise TypeError(
            f"'stream' must be a CUDA stream or its handle, not {type(stream).__name__}"
        )
    # 0 to 2 are NULL, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD. Other handles are addresses.
    if not (0 <= handle <= 2 or 4096 <= handle < 2**63):
        raise ValueError(f"'stream' is {handle}, which is not the handle of a CUDA stream")
    return handle or DEFAULT_STREAM


def library_stream(array: Any, interface: dict[str, Any] | None) -> int:
    """The stream that an array's library is working on, or 0 if it does not say."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        return stream_handle(torch.cuda.current_stream(array.device))
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(array, cupy.ndarray):
        return int(cupy.cuda.get_current_stream(array.data.device_id).ptr) or DEFAULT_STREAM
    return int((interface or {}).get("stream") or 0)
