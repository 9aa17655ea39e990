"""Building what `tune` and `bench` time. It needs no GPU, and makes no sample."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rune_py._codegen import BuildRequest, CompiledFunction, source_digest
from rune_py._errors import CheckError, RuneError
from rune_py._formats.tuning_plan import PLAN_NAME, Candidate, Subject, TuningPlan
from rune_py._util import fs
from rune_py._util.log import log
from rune_py._util.parallel import default_jobs, in_parallel
from rune_py._util.paths import absolute
from rune_py.binary import AssemblyError
from rune_py.build import BuildError, BuildOptions
from rune_py.bundle import bundle_separately, require_replaceable
from rune_py.calling import Declaration, bind, format_binding
from rune_py.resources import Limits, inspect_kernels
from rune_py.tune.suite import Suite, TuningSpec
from rune_py.tune.timing_bundle import format_parameters

# Most of a build is the compiler's start, so candidates share one. A batch in which one fails is
# built again one by one, so a larger batch would save little more, and waste more.
_MAX_BATCH = 8

_Work = Sequence[tuple[Subject, Candidate]]


def build_candidates(
    suite: Suite, output: Path, options: BuildOptions, limits: Limits, jobs: int | None = None
) -> TuningPlan:
    """Build every candidate. A compile error or a spill drops only the one that has it."""
    require_replaceable(output)
    if not (declared := [each for each in suite.declared if each.candidates]):
        raise RuneError(f"{suite.file} declares no candidates", "Give `candidates` to `declare`.")
    request = _request(suite, declared, options)
    # The op's defaults are a candidate, and an earlier run's winners must not take their place.
    request.snapshot.winners = None
    limits = limits.or_those_of(suite.project)
    limits = replace(limits, max_spill=limits.max_spill or 0)
    subjects = _subjects(suite, declared, request)
    work = [(subject, candidate) for subject in subjects for candidate in subject.candidates]
    log.info("Building %d candidates for %s", len(work), request.archs[0])
    built, reasons = _build_in_batches(request, work, limits, jobs or default_jobs())

    def judged(subject: Subject) -> Subject:
        each = (replace(c, dropped=reasons.get(c.expression, "")) for c in subject.candidates)
        return replace(subject, candidates=tuple(each))

    if not built:
        lines = (
            f"  {s} {format_parameters(c.parameters)}: {reasons[c.expression]}" for s, c in work
        )
        raise CheckError("every candidate was dropped:\n" + "\n".join(lines))
    defines = request.snapshot.options.defines
    plan = TuningPlan("tune", request.archs[0], defines, tuple(map(judged, subjects)))
    bundle_separately(request, output, built, {PLAN_NAME: plan.to_bytes()})
    return plan


def build_shipped(
    suite: Suite, output: Path, options: BuildOptions, jobs: int | None = None
) -> TuningPlan:
    """Build each op as a bundle or a wheel would have it, with its tuned winners."""
    require_replaceable(output)
    request = _request(suite, suite.declared, options)
    # Keep stale winners, so that edited code is timed with the same parameters as its baseline.
    if request.snapshot.winners:
        request.snapshot.winners.if_stale = "use winners"
    every = _subjects(suite, suite.declared, request)
    subjects = tuple(replace(subject, candidates=subject.candidates[:1]) for subject in every)
    known = request.exports.declarations
    wanted = {subject.candidates[0].expression: known[subject.name] for subject in subjects}
    plan = TuningPlan("bench", request.archs[0], request.snapshot.options.defines, subjects)
    built = request.build(wanted, wanted, jobs)
    bundle_separately(request, output, built, {PLAN_NAME: plan.to_bytes()})
    return plan


def _request(suite: Suite, declared: Sequence[TuningSpec], options: BuildOptions) -> BuildRequest:
    project = suite.project
    sources: list[Path] = []
    for each in declared:
        if not (each.source or project.python_modules):
            raise RuneError(
                f"{suite.file} does not say which file has {each.op}",
                "Give `source` to `declare`, or list the file under `python.modules`.",
            )
        named = [absolute(suite.file.parent / each.source)] if each.source else []
        sources += named or project.python_modules
    options = replace(options, project=project)
    return BuildRequest.read(list(dict.fromkeys(sources)), options, [options.arch_for(project)])


def _subjects(suite: Suite, declared: Sequence[TuningSpec], request: BuildRequest) -> list[Subject]:
    subjects: dict[str, Subject] = {}
    for each in declared:
        try:
            for subject in _subjects_of(each, request):
                if subjects.setdefault(subject.candidates[0].expression, subject) is not subject:
                    raise TypeError(f"{subject} is declared twice")
        except TypeError as error:
            raise RuneError(f"{suite.file}: {error}") from None
    return list(subjects.values())


def _subjects_of(declared: TuningSpec, request: BuildRequest) -> Iterator[Subject]:
    found = _find_op(declared.op, request.exports.declarations)
    _check_names(declared, found)
    snapshot, origin = request.snapshot, request.exports.origins[found.name]
    path = snapshot.original(origin.file)
    file = os.path.relpath(path, request.project.root)
    source = source_digest(request.project, path, snapshot.options.defines, snapshot.contents())
    open_slots = [slot for slot in found.parameters if slot.name not in declared.fixed]
    typed = [slot.name for slot in open_slots if slot.type == "DType" and found.is_inferred(slot)]
    if bool(typed) != any(declared.dtypes):
        problem = f"needs `dtypes` for {typed[0]!r}" if typed else "has no parameter for `dtypes`"
        raise TypeError(f"{found.name} {problem}")
    defaults = {slot.name: slot.default_value() for slot in found.parameters}
    others = [c for c in declared.candidates if any([c[name]] != defaults[name] for name in c)]
    for dtype in declared.dtypes:
        bound = dict.fromkeys(typed, dtype) | declared.fixed
        candidates = {
            format_binding(found, bind(found, (), (), bound | parameters)): parameters
            for parameters in ({}, *others)
        }
        each = tuple(Candidate(parameters, text) for text, parameters in candidates.items())
        yield Subject(found.name, origin.name, file, source, declared.digest, dtype, bound, each)


def _find_op(name: str, known: Mapping[str, Declaration]) -> Declaration:
    if name not in known:
        ops = ", ".join(other for other, found in known.items() if found.is_op) or "none"
        raise TypeError(f"there is no op {name!r}; there are: {ops}")
    if known[name].obstacle:
        raise TypeError(f"{name} cannot be called: {known[name].obstacle}")
    if not known[name].is_op:
        raise TypeError(
            f"{name} is a kernel. Declare an op that launches it, and so gives its grid"
        )
    return known[name]


def _check_names(declared: TuningSpec, found: Declaration) -> None:
    slots = {slot.name: slot for slot in found.parameters}
    for name in dict.fromkeys(name for candidate in declared.candidates for name in candidate):
        if name not in slots:
            raise TypeError(f"{found.name} has no parameter {name!r}; it has: {', '.join(slots)}")
        if name in declared.fixed:
            raise TypeError(f"{name!r} is in both `candidates` and `fixed`")
        if any(argument.mentions(slots[name]) for argument in found.arguments):
            raise TypeError(f"{name!r} cannot be tuned, since it changes an argument's type")
        if not slots[name].has_default:
            raise TypeError(f"{name!r} needs a default in Mojo, for dtypes that are not tuned")
    for slot in found.parameters:
        if slot.type == "TensorLayout" and not (slot.has_default or slot.name in declared.fixed):
            raise TypeError(
                f"give {slot.name!r} a value, as in fixed={{{slot.name!r}: (None, None)}}"
            )
    if lists := [slot.name for slot in found.arguments if slot.is_list]:
        raise TypeError(f"its argument {lists[0]!r} is a list, and only arrays can be checked")
    sized = [slot.name for slot in found.arguments if slot.has_size]
    for name in declared.key:
        if name not in sized:
            raise TypeError(f"`key` names {name!r}, and only these have a size: {', '.join(sized)}")


def _build_in_batches(
    request: BuildRequest, work: _Work, limits: Limits, jobs: int
) -> tuple[dict[str, CompiledFunction], dict[str, str]]:
    """Return the code of the candidates that pass, and the reason for each that is dropped."""
    built: dict[str, CompiledFunction] = {}
    reasons: dict[str, str] = {}
    size = min(_MAX_BATCH, math.ceil(len(work) / jobs))
    batches = [work[start : start + size] for start in range(0, len(work), size)]
    while batches:
        results = in_parallel(lambda batch: _build_batch(request, batch, limits), batches, jobs)
        singles: list[_Work] = []
        for batch, result in zip(batches, results, strict=True):
            if not isinstance(result, str):
                built |= result
            elif len(batch) == 1:
                reasons[batch[0][1].expression] = result
            else:
                singles += ([each] for each in batch)
                continue
            log.info("Built %d of %d candidates", len(built) + len(reasons), len(work))
        batches = singles
    return built, reasons


def _build_batch(
    request: BuildRequest, batch: _Work, limits: Limits
) -> dict[str, CompiledFunction] | str:
    """Build one library. Return each candidate's code, or else why one of them is dropped."""
    known = request.exports.declarations
    wanted = {candidate.expression: known[subject.name] for subject, candidate in batch}
    try:
        code = request.build(wanted, wanted, 1)
        (content,) = next(iter(code.values())).libraries.values()
        with fs.scratch_folder() as scratch:
            (library := scratch / "library.so").write_bytes(content)
            kernels = inspect_kernels(library)
    except BuildError as error:
        # With no tuned parameter, the fault is in the source and not in a candidate.
        if not any(candidate.parameters for _, candidate in batch):
            raise
        # The first line names the file, and the second has the place and the reason.
        return f"does not compile: {error.message.splitlines()[:2][-1].strip()}"
    except AssemblyError as error:
        return f"cannot launch: {' '.join(error.message.split())}"
    excesses = (f"{k.name} {text}" for k in kernels for text in limits.exceeded_by(k))
    return next(excesses, code)
