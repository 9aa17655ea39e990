"""`check` passes right operators, and names the smallest case of each planted bug."""

import pytest
from support import references
from support.helpers import DATA, TOP

import rune_py

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def ops():
    names = [f"{op}{part}" for op in ("double", "rms_norm") for part in ("", "_backward")]
    bindings = [
        f"{name}[{dtype}]" for name in names for dtype in ("float32", "bfloat16", "float16")
    ]
    return rune_py.load(
        [DATA / "training.mojo", TOP / "examples/rms_norm.mojo"],
        bindings=[*bindings, "exp_in_place", "exp_in_place_backward"],
    )


@pytest.fixture(scope="module")
def double(ops, torch):
    return rune_py.torch.operator(
        "checked::double",
        ops.double,
        outputs=lambda x: x,
        backward=ops.double_backward,
        reference=lambda x: 2 * x,
    )


def test_right_operators_pass(ops, torch, double):
    operator, check = rune_py.torch.operator, rune_py.torch.check
    check(double, lambda n: torch.randn(n))
    norm = operator(
        "checked::norm",
        ops.rms_norm,
        outputs=lambda x: x,
        backward=ops.rms_norm_backward,
        reference=references.rms_norm,
    )
    check(norm, lambda rows, columns: (torch.randn(rows, columns), torch.randn(columns), 0.1))
    exp = operator(
        "checked::exp_", ops.exp_in_place, backward=ops.exp_in_place_backward, reference=torch.exp
    )
    check(exp, lambda n: {"x": torch.randn(n, 3)})


@pytest.mark.parametrize(
    ("bug", "report"),
    [
        (1, r"n=21, float32, contiguous: y\[0\] is 99.0, and should be"),
        (2, "n=1, float32, contiguous: it writes out of bounds, 1 elements from"),
        (3, "n=1, float32, contiguous: it changes its input 'x'"),
        (4, r"n=1, float32, misaligned: y\[0\]"),
        (5, r"n=2, float32, strided: y\[0\]"),
        (6, r"n=1, float16, contiguous: y\[0\]"),
        (7, "n=0, float32, contiguous: it raises GpuError: .*nothing to do"),
        (8, r"n=21, float32, contiguous: the gradient of x\[0\] is 99.0"),
        (9, "n=1, float32, contiguous: it writes out of bounds"),
    ],
)
def test_a_planted_bug_is_found_at_its_smallest(torch, double, bug, report):
    with pytest.raises(AssertionError, match=f"double fails for {report}"):
        rune_py.torch.check(double, lambda n: (torch.randn(n), bug))


def test_a_check_that_could_not_fail_is_refused(ops, torch, double):
    with pytest.raises(ValueError, match="no sample gave double an element"):
        rune_py.torch.check(double, lambda n: None)
    plain = rune_py.torch.operator("checked::plain", ops.double, outputs=lambda x: x)
    with pytest.raises(TypeError, match="no `reference`"):
        rune_py.torch.check(plain, lambda n: torch.randn(n))
