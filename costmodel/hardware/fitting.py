"""Fits the time model's parameters to measured times."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import astuple
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from costmodel import units
from costmodel.hardware import kernel as time_model
from costmodel.hardware.device import Device
from costmodel.hardware.parameters import BOUNDS, Fit, Parameters
from costmodel.hardware.timing import Timing

Array = NDArray[np.float64]
Model = Mapping[str, Parameters]
"""Parameters for each kind of kernel."""

FOLDS = 5
_SHAPES_FOR_DETAIL = 12  # with fewer shapes, only the efficiencies and the overhead can be told apart
_SCALINGS = 8
_SMALLEST = 1e-3  # the search is over logarithms, so this stands for a parameter of 0
_SMOOTHING = 0.02  # errors below this count as squares, so that the loss is differentiable
_REGULARISATION = 0.02  # keeps a parameter at its starting value if the timings don't depend on it


class Sample(NamedTuple):
    """A measured time, and the kernels that ran in it, each with its number of runs."""

    kernels: Sequence[tuple[Timing, int]]
    measured_s: float
    group: str
    """Samples of one shape or model share a group, and cross-validation keeps a group in one fold."""
    weight: float = 1.0


def predictor(samples: Sequence[Sample]) -> Callable[[Model], Array]:
    """A function from parameters to the samples' predicted times."""
    rows: dict[str, list[tuple[float, ...]]] = {}
    for number, sample in enumerate(samples):
        for timing, runs in sample.kernels:
            rows.setdefault(timing.kind, []).append((number, runs, *astuple(timing.kernel)))
    columns = {kind: np.array(found, dtype=float).T.copy() for kind, found in rows.items()}

    def predict(parameters: Model) -> Array:
        times = np.zeros(len(samples))
        for kind, (numbers, runs, *fields) in columns.items():
            each = runs * time_model.time_s(time_model.Kernel(*fields), parameters[kind])
            times += np.bincount(numbers.astype(int), each, len(samples))
        return times

    return predict


def mean_error(samples: Sequence[Sample], predicted: Array) -> float:
    """The weighted mean of |predicted / measured − 1|."""
    errors = np.abs(predicted / [sample.measured_s for sample in samples] - 1)
    return float(np.average(errors, weights=[sample.weight for sample in samples]))


def error_of(samples: Sequence[Sample], parameters: Model) -> float:
    return mean_error(samples, predictor(samples)(parameters))


def fit(
    samples: Sequence[Sample],
    start: Model,
    free: Mapping[str, Collection[str]],
    bounds: Mapping[str, tuple[float, float]] = BOUNDS,
    error: Callable[[Array], Array] = lambda ratio: ratio - 1,
    restarts: Sequence[Model] = (),
) -> dict[str, Parameters]:
    """The parameters of least mean absolute error. Only those named in `free` move, and none leaves its bounds.

    `error` gives each sample's error from the ratio of its predicted time to its measured time. The search is
    local: it runs from `start`, and again from each of `restarts`.
    """
    from scipy.optimize import least_squares  # slow to import

    names = [(kind, name) for kind in free for name in free[kind]]
    predict, measured = predictor(samples), np.array([sample.measured_s for sample in samples])
    weights = np.array([sample.weight for sample in samples])
    weights /= weights.mean()
    low, high = np.log(np.maximum([bounds[name] for _, name in names], _SMALLEST)).T

    def logarithms(model: Model) -> Array:
        return np.array([math.log(max(getattr(model[kind], name), _SMALLEST)) for kind, name in names])

    initial = logarithms(start)

    def with_values(logs: Array) -> dict[str, Parameters]:
        found = dict(start)
        for (kind, name), value in zip(names, np.exp(logs), strict=True):
            least, most = bounds[name]
            found[kind] = found[kind]._replace(**{name: min(max(float(value), least), most)})
        return found

    def residuals(logs: Array) -> Array:
        """Half the square of a sample's residual is its pseudo-Huber loss, weight × (√(error² + s²) − s)."""
        errors = error(predict(with_values(logs)) / measured)
        of_samples = errors * np.sqrt(2 * weights / (np.hypot(errors, _SMOOTHING) + _SMOOTHING))
        return np.concatenate([of_samples, np.sqrt(_REGULARISATION) * (logs - initial)])

    origins = [np.clip(logarithms(model), low, high) for model in (start, *restarts)]
    searches = [least_squares(residuals, origin, bounds=(low, high), ftol=1e-6) for origin in origins]
    best = min(searches, key=lambda search: search.cost)
    # The search stays strictly inside the bounds, so a value that it reports to be at one is set to it.
    return with_values(np.select([best.active_mask < 0, best.active_mask > 0], [low, high], best.x))


def held_out(samples: Sequence[Sample], fit_on: Callable[[Sequence[Sample]], Model]) -> Array:
    """Cross-validation: each sample's time as predicted by a fit without its group. It needs two groups or more."""
    groups = sorted({sample.group for sample in samples})
    fold_of = dict(zip(groups, np.random.default_rng(0).permutation(len(groups)) % FOLDS, strict=True))
    folds = np.array([fold_of[sample.group] for sample in samples])
    predict, found = predictor(samples), np.zeros(len(samples))
    for fold in set(folds):
        parameters = fit_on([sample for sample in samples if fold_of[sample.group] != fold])
        found[folds == fold] = predict(parameters)[folds == fold]
    return found


def with_range(found: Fit, samples: Sequence[Sample], kind: str) -> Fit:
    """The fit with the shortest and the longest roofline bound among the samples' kernels of one kind."""
    bounds = [timing.roofline_s for sample in samples for timing, _ in sample.kernels if timing.kind == kind]
    return found._replace(smallest_us=min(bounds) * 1e6, largest_us=max(bounds) * 1e6)


def by_kind(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    """Samples of one kernel each, by the kind of that kernel."""
    found: dict[str, list[Sample]] = {}
    for sample in samples:
        found.setdefault(_kernel_of(sample).kind, []).append(sample)
    return found


def fit_device(device: Device, samples: Sequence[Sample], name: str, timed: str) -> dict[str, Fit]:
    """Fit each kind of kernel, on samples of one kernel each. `name` is the device's; `timed` says what was timed."""
    fits = {}
    for kind, members in by_kind(samples).items():
        start, free = _starting_point(device, kind, members)
        fit_on = partial(_fit_kind, kind, start, free)
        peak = _kernel_of(max(members, key=lambda sample: sample.measured_s)).peak
        found = Fit(
            parameters=fit_on(members)[kind],
            standing="own",
            origin=name,
            precision=peak.precision if peak else "fp32",
            basis=f"{units.plural(len(members), 'timing')} of {timed}",
            error=mean_error(members, held_out(members, fit_on)) if _shapes(members) >= FOLDS else None,
        )
        fits[kind] = with_range(found, members, kind)
    return fits


def _fit_kind(kind: str, start: Parameters, free: Collection[str], samples: Sequence[Sample]) -> Model:
    """A user's device can be many times slower than its starting parameters say.

    There the relative error is flat, at −100%, so the logarithm of the ratio is minimised instead. And a convolution
    takes the faster of two methods, so that slowing only one changes nothing: a second search starts with all slowed.
    """
    predict, measured_s = predictor(samples), sum(sample.measured_s for sample in samples)
    efficiencies, scaled = [name for name in free if name.endswith("_efficiency")], start
    for _ in range(_SCALINGS):  # some of the time doesn't depend on the efficiencies, so once isn't enough
        speed = float(predict({kind: scaled}).sum()) / measured_s
        scaled = scaled._replace(**{name: np.clip(getattr(scaled, name) * speed, 0.01, 1) for name in efficiencies})
    return fit(samples, {kind: start}, {kind: free}, error=np.log, restarts=[{kind: scaled}])


def _starting_point(device: Device, kind: str, samples: Sequence[Sample]) -> tuple[Parameters, list[str]]:
    """The parameters to start from, and the names of those to fit. A logarithm can't start from 0, hence the floors."""
    floors = {"dispatch_us" if _kernel_of(samples[0]).kernel.eager else "setup_us": 1.0}
    if _shapes(samples) >= _SHAPES_FOR_DETAIL and any(_kernel_of(sample).kernel.depth > 1 for sample in samples):
        floors |= {"overlap": 1.0, "tile_waste": 0.05, "ramp": 2.0, "step_ns": 1.0}
    start = device.fit(kind).parameters
    start = start._replace(**{name: max(floor, getattr(start, name)) for name, floor in floors.items()})
    free = ["compute_efficiency", "memory_efficiency", *floors]
    if start.winograd_efficiency:
        free.append("winograd_efficiency")
    return start, free


def _kernel_of(sample: Sample) -> Timing:
    return sample.kernels[0][0]


def _shapes(samples: Sequence[Sample]) -> int:
    return len({sample.group for sample in samples})
