"""The checks of row_functions.mojo, at sizes that are too slow for racecheck."""

from row_functions import check_conditions, check_length

from rune.gpu import DeviceContext
from tests.support import Random


def main() raises:
    var ctx = DeviceContext()
    var random = Random(29)
    # A team is blocks that use signals, and then processes several chunks.
    for columns in [50_257, 100_000, 131_073, 270_000, 600_001]:
        check_length(ctx, random, columns)
    # These have more rows than the device has teams.
    for rows, columns in [(300_000, 7), (40_000, 137), (20_000, 272)]:
        check_conditions(ctx, random, rows, columns)
    for rows, columns in [(900, 5001), (150, 50_000), (60, 140_001)]:
        check_conditions(ctx, random, rows, columns)
    check_conditions(ctx, random, 2, 300_001, most_rounds=100)
    print("PASS rune-gpu-large-rows")
