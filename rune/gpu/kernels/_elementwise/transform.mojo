"""`transform` and `for_each`: a user's function, applied to each element."""

from rune.gpu import Queue
from rune.gpu._launching.names import kernel_name
from rune.gpu._vendor import require_nvidia

from .._core.closures import capture, restore
from .._core.numbers import Number, output_count, require_scalars
from .._core.operands import Operands
from .._core.signature import signature_of
from .._core.traversal import (
    ALIGNED,
    SHIFTED,
    STRIDED,
    choose_variant,
    has_variant,
)
from .kernel import THREADS, launch_transform


def transform[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    F: def(* args: * Args) -> Result,
    //,
    *Given: AnyType,
](queue: Queue, ref[ImmutAnyOrigin] function: F, *arrays: *Given) raises:
    """Enqueues `outputs[i] = function(inputs[i])`, for any shapes, strides and alignment.

    Parameters:
        Args: The types that the function takes. Each input is cast to its argument's type.
        Result: A number, or a tuple with one for each output. Each is cast to its output's dtype.
        F: The function's type.
        Given: The types of the arrays.

    Args:
        queue: The queue or context to enqueue on.
        function: Takes one element of each input.
        arrays: The outputs, then the inputs, which are broadcast to the outputs' shape. An output
            may be one of the inputs.

    Raises:
        If the shapes do not match, the arrays overlap in any other way, or the launch fails.
    """
    require_nvidia["transform"]()
    comptime assert output_count[
        Result
    ](), "transform: for a function that returns nothing, use for_each"
    enqueue_transform["transform"](queue, function, *arrays)


def for_each[
    Args: TypeList[Trait=Number, ...],
    F: def(* args: * Args) -> None,
    //,
    *Given: AnyType,
](queue: Queue, ref[ImmutAnyOrigin] function: F, *inputs: *Given) raises:
    """Enqueues `function(inputs[i])`, once for each element. It writes the tensors that it captures.

    Parameters:
        Args: The types that the function takes. Each input is cast to its argument's type.
        F: The function's type.
        Given: The types of the inputs.

    Args:
        queue: The queue or context to enqueue on.
        function: Takes one element of each input.
        inputs: The inputs, which are broadcast together.

    Raises:
        If the shapes do not match, or the launch fails.
    """
    require_nvidia["for_each"]()
    var captured = capture(function)

    # Mojo 1.2 cannot call a function that returns nothing through a generic result type.
    @always_inline
    def visit(*args: *Args) {var captured} -> NoneType:
        restore[F](captured)(*args)
        return None

    enqueue_transform["for_each", kernel=kernel_name[F]("for_each")](
        queue, visit, *inputs
    )


@always_inline
def enqueue_transform[
    Args: TypeList[Trait=Number, ...],
    Result: Movable & Deinitable,
    F: def(* args: * Args) -> Result,
    //,
    name: StaticString,
    threads: Int = THREADS,
    min_blocks_per_sm: Int = 0,
    *Given: AnyType,
    kernel: String = kernel_name[F](name),
](queue: Queue, function: F, *arrays: *Given) raises:
    """The launch bounds apply to contiguous arrays."""
    require_scalars[name, Args]()
    comptime signature = signature_of[
        name, output_count[Result](), len(Args), *Given
    ]()
    var operands = Operands(name, signature.outputs, *arrays)
    operands.match[signature.has_shapes()]()
    operands.require_no_overlap(allow_in_place=True)
    if operands.length(0) == 0:
        return
    var chosen = choose_variant[signature](operands)
    comptime for variant in [ALIGNED, SHIFTED]:
        comptime if has_variant(signature, variant):
            if chosen == variant:
                launch_transform[
                    signature, variant, kernel, threads, min_blocks_per_sm
                ](queue, function, operands)
    comptime if has_variant(signature, STRIDED):
        if chosen == STRIDED:
            launch_transform[signature, STRIDED, kernel](
                queue, function, operands
            )
