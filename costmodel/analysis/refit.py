"""A device whose time model is fitted on a profile."""

from collections.abc import Sequence
from dataclasses import replace
from math import fsum
from typing import NamedTuple

from costmodel import units
from costmodel.analysis.measured import Measured
from costmodel.errors import CostModelError
from costmodel.graph.record import changed
from costmodel.hardware import fitting
from costmodel.hardware.catalog import renamed, with_borrowed
from costmodel.hardware.device import Device
from costmodel.hardware.fitting import Sample
from costmodel.hardware.parameters import KINDS, SPECIAL_MATMULS, Parameters
from costmodel.hardware.timing import Timing

_CLOSE = 1.1  # a fit whose total is within this factor of the measured total is kept
_FAR = 1.5  # beyond this factor it is rejected; in between, it is kept if it came `_CLOSE` times closer
_CAUSES = "Check that the device, sizes, precision and unit of time are those that were profiled."


class Refit(NamedTuple):
    device: Device
    warnings: list[str]
    """One for each kind of kernel that was timed, but couldn't be fitted."""


def refit(measured: Measured, device_id: str, name: str | None = None) -> Refit:
    """The data sheet doesn't change. Nor does a kind of kernel that the profile lacks, or that no parameters match."""
    device, samples = measured.estimate.device, _samples(measured)
    name = name or f"{device.name.removesuffix(' (refitted)')} (refitted)"
    fits = fitting.fit_device(device, samples, name, f"ops in {measured.profile.name}")
    failures = []
    for kind, members in fitting.by_kind(samples).items():
        measured_s = fsum(sample.measured_s for sample in members)
        before_s = _predicted_s(members, kind, device.fit(kind).parameters)
        after_s = _predicted_s(members, kind, fits[kind].parameters)
        if not _is_fitted(_factor(before_s, measured_s), _factor(after_s, measured_s)):
            del fits[kind]
            failures.append(
                f"The time model can't be fitted to {KINDS[kind]}: they took {units.seconds(measured_s)}, and the "
                f"best fit within the parameters' bounds gives {units.seconds(after_s)}."
            )
    if not fits:
        raise CostModelError(" ".join([*failures, _CAUSES]))
    # In a file, parameters for plain matmuls also hold for the special kinds that it doesn't list.
    kept = {kind: device.fit(kind) for kind in SPECIAL_MATMULS if "matmul_matrix" in fits and device.has_fit(kind)}
    own = renamed(replace(device, fits={**kept, **device.fits}), name).fits
    refitted = replace(device, id=device_id, name=name, fits={**own, **fits})
    return Refit(with_borrowed(refitted), [f"{failure} They keep their parameters." for failure in failures])


def _samples(measured: Measured) -> list[Sample]:
    """Weighted by time, so that the fit serves the model's total and not its many tiny ops."""
    if measured.profile.launches_only:
        raise CostModelError(f"{measured.profile.name} can't be fitted on. {' '.join(measured.profile.notes)}")
    device = measured.estimate.device
    recording = measured.estimate.source.recording
    samples = [
        Sample([(_as_profiled(op.timing, device), op.count)], measured_s=time, group=str(op.timing.kernel), weight=time)
        for op, time in measured.kernels
        if op.status != "unknown" and not op.node.operation.folded and not (op.timing.network_s or op.timing.host_s)
        if not recording or recording.ops[op.id].steps == recording.steps  # the others' times are shares of a call's
    ]
    if not samples:
        raise CostModelError(f"{measured.summary} There is nothing to fit.")
    return samples


def _as_profiled(once: Timing, device: Device) -> Timing:
    """A profile of an accelerator has the kernels' own times, without the host's."""
    return once if device.kind == "cpu" else changed(once, kernel=changed(once.kernel, eager=0))


def _predicted_s(samples: Sequence[Sample], kind: str, parameters: Parameters) -> float:
    return float(fitting.predictor(samples)({kind: parameters}).sum())


def _factor(first: float, second: float) -> float:
    return max(first / second, second / first)


def _is_fitted(off_before: float, off_after: float) -> bool:
    """Both are factors by which the predicted total misses the measured one."""
    return off_after <= _CLOSE or off_after <= min(_FAR, off_before / _CLOSE)
