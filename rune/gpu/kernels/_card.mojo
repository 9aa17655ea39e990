"""What a plan needs to know of the card."""

from rune.gpu import DeviceAttribute, DeviceContext, Queue

comptime GENERATION = DeviceContext.default_device_info.compute


@always_inline
def multiprocessors(queue: Queue) raises -> Int:
    return queue.context.get_attribute(DeviceAttribute.MULTIPROCESSOR_COUNT)
