"""Calling compiled kernels and ops from Python, PyTorch and JAX.

Each library's wheel vendors this package, with `_errors` and `_cuda`. So it needs no toolchain and
no third-party package, and its imports are relative. It is internal to Rune.
"""

from .arrays import Array as Array
from .binding import bind as bind
from .binding import format_binding as format_binding
from .binding import parse_binding as parse_binding
from .call import Call as Call
from .catalog import Build as Build
from .catalog import Catalog as Catalog
from .catalog import Compiler as Compiler
from .catalog import not_bundled as not_bundled
from .catalog import not_shipped as not_shipped
from .compiled import Kernel as Kernel
from .compiled import Op as Op
from .compiled import function_of as function_of
from .declarations import Declaration as Declaration
from .declarations import Slot as Slot
from .dtypes import DTYPES as DTYPES
from .dtypes import TOLERANCES as TOLERANCES
from .entry import Entry as Entry
from .entry import arguments_of as arguments_of
from .entry import kernel_name as kernel_name
from .function import Measurement as Measurement
from .function import find_installed as find_installed
from .module import KernelModule as KernelModule
from .module import KernelTemplate as KernelTemplate
from .module import OpTemplate as OpTemplate
from .module import template_of as template_of
from .native import OLD_LIBSTDCXX_REMEDY as OLD_LIBSTDCXX_REMEDY
from .native import Runtime as Runtime
from .native import require_gpu as require_gpu
from .native import unpack_runtime as unpack_runtime
from .pickling import PICKLE_VERSION as PICKLE_VERSION
from .pickling import Reduced as Reduced
from .pickling import reduced as reduced
from .pickling import reduced_fields as reduced_fields
from .signature import Argument as Argument
from .signature import order_arguments as order_arguments
from .signature import unsupported as unsupported
from .streams import DEFAULT_STREAM as DEFAULT_STREAM
from .streams import OWN_STREAM as OWN_STREAM
