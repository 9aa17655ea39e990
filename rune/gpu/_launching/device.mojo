"""The properties of the target device that launch configurations depend on."""

from rune.gpu import DeviceAttribute, DeviceContext, Queue

comptime COMPUTE_CAPABILITY = DeviceContext.default_device_info.compute
# Later architectures have clusters too, but the kernels are tuned with them only on Hopper.
comptime HAS_CLUSTERS = COMPUTE_CAPABILITY == 9.0
comptime MAX_CLUSTER_SIZE = 8 if HAS_CLUSTERS else 1


@always_inline
def multiprocessors(queue: Queue) raises -> Int:
    """Returns the number of SMs that a queue's GPU has."""
    return queue._gpu().get_attribute(DeviceAttribute.MULTIPROCESSOR_COUNT)
