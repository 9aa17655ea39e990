"""What the tests of the tile examples share."""

import pytest

import rune_py


@pytest.fixture(scope="module", params=[None, "sm_80"], ids=["local", "sm_80"])
def ops(request):
    """The ops in the test module's `FILES`, in both builds."""
    return rune_py.load(request.module.FILES, arch=request.param)


@pytest.fixture
def random(torch):
    torch.manual_seed(0)
    return lambda *shape, dtype=torch.bfloat16: torch.randn(shape, device="cuda").to(dtype)


@pytest.fixture
def views(random):
    """One shape of attention's inputs, in layouts that need a copy and that do not."""
    return [
        random(2, 4, 64, 200).mT,
        random(2, 4, 200, 65)[..., 1:],
        random(2, 4, 400, 128)[..., ::2, ::2],
        random(1, 1, 200, 64).expand(2, 4, -1, -1),
        random(2, 200, 3, 4, 64)[:, :, 1].transpose(1, 2),
    ]
