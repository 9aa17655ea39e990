"""Generated from convention.h, which explains it. Every pointer is an Int here.
"""

comptime RUNE_NONE = 0
comptime RUNE_INT = 1
comptime RUNE_BOOL = 2
comptime RUNE_FLOAT = 3
comptime RUNE_TENSOR = 7
comptime RUNE_TENSOR_OBJECT = 70
comptime RUNE_UNSIGNED = -2
comptime RUNE_OBJECT_HEADER_BYTES = 24


@fieldwise_init
struct RuneAny(TrivialRegisterPassable):
    var type: Int32
    var zero: UInt32
    var value: Int


comptime RUNE_CUDA = 2
comptime RUNE_CUDA_MANAGED = 13
comptime RUNE_READ_ONLY = 1
comptime RUNE_IS_COPIED = 2


@fieldwise_init
struct RuneTensor(TrivialRegisterPassable):
    var data: Int
    var device_type: Int32
    var device: Int32
    var rank: Int32
    var dtype: UInt32
    var shape: Int
    var strides: Int
    var byte_offset: UInt64


comptime RuneRelease = def(Int) thin abi("C") -> None


@fieldwise_init
struct RuneManaged(TrivialRegisterPassable):
    var major: UInt32
    var minor: UInt32
    var owner: Int
    var release: Int
    var flags: UInt64
    var tensor: RuneTensor


comptime RuneFunction = def(Int, Int, Int32, Int) thin abi("C") -> Int32
comptime RuneAllocate = def(Int, Int) thin abi("C") -> Int
comptime RUNE_CALLER = 0x52554E32
comptime RUNE_OWN_STREAM = -1
comptime RUNE_DRY_RUN = -2
comptime RUNE_MESSAGE_BYTES = 1024
comptime RUNE_REFUSED = 1
comptime RUNE_RAISED = 2


@fieldwise_init
struct RuneCaller(TrivialRegisterPassable):
    var mark: Int32
    var device: Int32
    var stream: Int
    var allocate: Int
    var message: Int
    var failure: Int32


comptime RuneEnqueue = def(Int, Int, Int32) thin abi("C") -> Int32


@fieldwise_init
struct RuneLaunch(TrivialRegisterPassable):
    var caller: RuneCaller
    var enqueue: Int
    var loaded: Int
    var grid_x: Int
    var grid_y: Int
    var grid_z: Int
    var block_x: Int
    var block_y: Int
    var block_z: Int
    var shared_bytes: Int
