"""The fit of matmul's model, in tools/matmul_model."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from support.helpers import TOP


@pytest.mark.slow
def test_a_fit_follows_a_card_whose_l2_cache_is_slower(monkeypatch):
    monkeypatch.syspath_prepend(TOP / "tools")
    from matmul_model import fit, model, sweep

    model.build_model(Path("model"))
    library, families = model.Model(Path("model")), model.read_constants()
    costs = families["WGMMA"]
    card, products = costs | {"l2": 4 * costs["l2"], "reduction": 4 * costs["reduction"]}, []
    for case in itertools.islice(sweep.draw_cases("WGMMA", 132), 60):
        plans = library.candidates(case)[::3]
        times = library.predict(np.tile(case, (len(plans), 1)), plans, card)
        products.append({"case": case, "plans": plans, "nanoseconds": times})
    timings = fit.Timings(library, products)
    fitted = fit.fit(timings, costs)
    assert timings.shares(costs).mean() < 0.98 < 0.99 < timings.shares(fitted).mean()
    assert fitted["l2"] > 3 * costs["l2"]

    model.write_constants(families, Path("constants.mojo"))
    assert Path("constants.mojo").read_text() == model.CONSTANTS.read_text()
