"""Questions about a kernel's PTX."""

import re


def reads_before_it_waits(ptx):
    """The kernel before may still be writing. ptxas may move a non-coherent load past the wait."""
    if "griddepcontrol.wait" not in ptx:
        return False
    return "ld.global.nc" in ptx or any("ld.global" in each for each in _before_a_wait(ptx))


def _before_a_wait(ptx):
    """Yields the instructions on every path from the entry to its first `griddepcontrol.wait`."""
    entry = re.sub(r"//.*", "", ptx[max(ptx.find(".entry"), 0) :])
    steps = [step.strip() for step in re.split(r"(?m)^(\$L\w+:)|;", entry) if step]
    labels = {step[:-1]: i for i, step in enumerate(steps) if re.fullmatch(r"\$L\w+:", step)}
    starts, seen = [0], set()
    while starts:
        for i in range(starts.pop(), len(steps)):
            if i in seen or "griddepcontrol.wait" in steps[i]:
                break
            seen.add(i)
            yield steps[i]
            starts += [labels[name] for name in re.findall(r"\$L\w+", steps[i]) if name in labels]
            if re.match(r"(bra(\.uni)?|brx\.idx.*,)\s+\$L|ret$|exit$", steps[i]):
                break
