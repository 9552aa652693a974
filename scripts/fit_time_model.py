"""Fit the time model to a folder of timing tables, write costmodel/hardware/fitted.json, and print the errors.

    python -m scripts.fit_time_model FOLDER

docs/time.md describes the tables. The transformers and the convolutions' gradients are only checked, never fitted on.
"""

import argparse
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import isclose
from pathlib import Path
from statistics import mean

import numpy as np

from costmodel import Device, estimate
from costmodel.files import replace_file
from costmodel.hardware import devicefile, fitting
from costmodel.hardware.catalog import FITTED, load_device, with_borrowed
from costmodel.hardware.fitting import Array, Model, Sample
from costmodel.hardware.parameters import BOUNDS, KINDS, SPECIAL_MATMULS, Fit, Parameters
from scripts import timing_tables
from scripts.timing_tables import Series

Fits = dict[str, dict[str, Fit]]
Errors = dict[tuple[str, str], Array]
"""Each timing's error, by kind of kernel and device."""
CREDITS = {"aic": "AIConfigurator", "deepbench": "DeepBench", "neusight": "NeuSight", "vidur": "Vidur", "timm": "timm"}
HEADER = {
    "about": "Written by scripts/fit_time_model.py. docs/time.md explains the parameters.",
    "fitted_on_timings_from": {
        "AIConfigurator": "NVIDIA, Apache-2.0 (ai-dynamo/aiconfigurator)",
        "DeepBench": "Baidu Research, Apache-2.0 (baidu-research/DeepBench)",
        "NeuSight": "Georgia Institute of Technology and Microsoft, MIT; Lee, Phanishayee and Mahajan, ASPLOS 2025",
        "Vidur": "Microsoft, MIT (microsoft/vidur)",
        "timm": "Ross Wightman and contributors, Apache-2.0 (huggingface/pytorch-image-models)",
    },
}
TILES = (32.0, 64.0, 128.0)
CHOOSING_TILES = ("matmul_vector", "convolution_matrix", "convolution_vector")
"""These kinds take the best of `TILES`, and all others the default."""
TABLES = (("matmul", "gemm"), ("experts",), ("attention",), ("conv",), ("vector",))
"""Those that hold the same kind of kernel are fitted together."""
WIDENING_FLOPS = 2.0
"""Not fitted, for want of timings: one instruction for each weight, where a multiply-add counts as two FLOPs."""
EFFICIENCIES = {"compute_efficiency": 0.75, "memory_efficiency": 0.8}
CONTRACTION = EFFICIENCIES | {"overlap": 4.0, "tile_waste": 0.5, "ramp": 16.0, "step_ns": 3.0}
FREE = {
    "matmul_vector": CONTRACTION,
    "matmul_matrix": CONTRACTION | {"wave_waste": 0.2},
    "matmul_fp8": CONTRACTION | {"wave_waste": 0.2, "preparation_passes": 4.0},
    "experts": EFFICIENCIES | {"overlap": 4.0, "tile_waste": 0.5, "ramp": 100.0},
    "attention": CONTRACTION | {"vector_flops": 4.0, "wave_us": 1.0, "preparation_passes": 1.0},
    "attention_decode": {"memory_efficiency": 0.8, "overlap": 2.0, "ramp": 100.0, "step_ns": 3.0, "wave_us": 1.0},
    "convolution_matrix": CONTRACTION,
    "convolution_vector": CONTRACTION | {"winograd_efficiency": 0.6, "winograd_passes": 1.0},
    "elementwise": {"memory_efficiency": 0.8},
    "reduction": {"memory_efficiency": 0.8},
}
"""For each kind of kernel, the parameters that are fitted besides the overheads, with their starting values."""
FIXED = {
    **dict.fromkeys(("matmul_matrix", "matmul_fp8", "experts"), Parameters(vector_flops=WIDENING_FLOPS)),
    # No timing of these is bound by arithmetic.
    **dict.fromkeys(("elementwise", "reduction"), Parameters(compute_efficiency=1.0, overlap=8.0)),
    "attention_decode": Parameters(compute_efficiency=0.6),
}
"""The values of the other parameters, where they aren't the defaults."""
WHOLE_CNNS = {
    "convolution_matrix": ("compute_efficiency", "memory_efficiency", "overlap", "tile_waste", "ramp"),
    "grouped": ("compute_efficiency", "memory_efficiency"),
    "depthwise": ("compute_efficiency", "memory_efficiency"),
    "elementwise": ("memory_efficiency",),
    "pooling": ("memory_efficiency",),
}
RELAYOUT = {"convolution_matrix": ("relayout_passes", "relayout_slowdown"), "depthwise": ("relayout_passes",)}
# Narrower than a device file's bounds, so that the fitted values stay physical and hold for other shapes: no GPU
# reaches its full bandwidth, Python's dispatch is never free, and a thin matmul reads its weights as fast as a copy.
ON_GPUS = BOUNDS | {"memory_efficiency": (0.1, 0.95), "dispatch_us": (8.0, 250.0), "step_ns": (0.0, 100.0)}
IN_CONTRACTIONS = ON_GPUS | {"memory_efficiency": (0.65, 0.95), "ramp": (0.0, 512.0)}
IN_EXPERTS = IN_CONTRACTIONS | {"ramp": BOUNDS["ramp"]}
"""A layer of experts also sorts its tokens and sums their answers, which costs most where the experts are shallow."""


def bounds_of(kind: str) -> Mapping[str, tuple[float, float]]:
    if kind in ("elementwise", "reduction"):
        return ON_GPUS
    return IN_EXPERTS if kind == "experts" else IN_CONTRACTIONS


def fit_kernels(kind: str, samples: Sequence[Sample]) -> Model:
    """Fit one kind of kernel. Eager timings include Python's dispatch, and the others the library's setup."""
    eager = {sample.kernels[0][0].kernel.eager for sample in samples}
    free = FREE[kind].copy()
    if True in eager:
        free["dispatch_us"] = 15.0
    if False in eager:
        free["setup_us"] = 2.0
    start = FIXED.get(kind, Parameters())._replace(**free)
    bounds, tiles = bounds_of(kind), TILES if kind in CHOOSING_TILES else [start.tile]
    fits = [fitting.fit(samples, {kind: start._replace(tile=tile)}, {kind: free}, bounds) for tile in tiles]
    return min(fits, key=partial(fitting.error_of, samples))


def fit_cnns(start: Model, samples: Sequence[Sample]) -> Model:
    """Samples come in pairs, NCHW then NHWC. Efficiencies fit the times, and the hidden transposes their ratios."""
    found = start
    for _ in range(3):
        relaid = {kind: start[kind]._replace(**relayout_of(found[kind])) for kind in RELAYOUT}
        found = fitting.fit(samples, {**start, **relaid}, WHOLE_CNNS)
        pairs = zip(samples[::2], samples[1::2], fitting.predictor(samples[1::2])(found), strict=True)
        ratios = [nchw._replace(measured_s=time * nchw.measured_s / nhwc.measured_s) for nchw, nhwc, time in pairs]
        found = fitting.fit(ratios, found, RELAYOUT)
    return found


def relayout_of(*found: Parameters) -> dict[str, float]:
    return {name: mean(getattr(one, name) for one in found) for name in RELAYOUT["convolution_matrix"]}


def device_with(device_id: str, fits: Fits, *, unmeasured: bool = False) -> Device:
    """A device with these fits. With `unmeasured`, with those that it would borrow if it had no timings of its own."""
    device = load_device(device_id)
    others = tuple(name for name in device.relatives if name != device_id)
    if unmeasured:
        return with_borrowed(replace(device, relatives=others), {**fits, device_id: {}})
    return with_borrowed(replace(device, relatives=(device_id, *others)), fits)


def parameters_of(device_id: str, fits: Fits, *, unmeasured: bool = False) -> Model:
    device = device_with(device_id, fits, unmeasured=unmeasured)
    return {kind: device.fit(kind).parameters for kind in KINDS}


def record(fits: Fits, series: Series, parameters: Model, error: float) -> None:
    basis = f"{len(series.samples)} timings of {series.what} by {' and '.join(CREDITS[s] for s in series.sources)}"
    for kind, found in parameters.items():
        fit = Fit(found, "own", load_device(series.device_id).name, series.precision, basis, round(error, 3))
        fits.setdefault(series.device_id, {})[kind] = fitting.with_range(fit, series.samples, kind)


def report(title: str, rows: list[tuple[str, int, list[float]]], columns: str) -> None:
    """A Markdown table, whose last row is the mean over all timings."""
    total = sum(size for _, size, _ in rows)
    means = np.average([figures for *_, figures in rows], axis=0, weights=[size for _, size, _ in rows])
    print(f"\n| {title} | Timings | {columns} |\n|---|{'---:|' * (1 + len(means))}")
    for label, size, figures in [*rows, ("All", total, list(means))]:
        print(f"| {label} | {size} | {' | '.join(f'{figure:.1%}' for figure in figures)} |")


def kernels(folder: Path, fits: Fits) -> None:
    coverage = []
    for tables in TABLES:
        found, rows, title = timing_tables.kernels(folder, *tables), [], " and ".join(tables)
        held_out, borrowed = {}, {}
        for (kind, device_id), series in found.items():
            predicted = fitting.held_out(series.samples, partial(fit_kernels, kind))
            held_out[kind, device_id] = errors_of(series.samples, predicted)
            record(fits, series, fit_kernels(kind, series.samples), held_out[kind, device_id].mean())
        for (kind, device_id), series in found.items():
            lent = parameters_of(device_id, fits, unmeasured=True)
            borrowed[kind, device_id] = errors_of(series.samples, fitting.predictor(series.samples)(lent))
            figures = [
                fitting.error_of(series.samples, parameters_of(device_id, fits)),
                held_out[kind, device_id].mean(),
                borrowed[kind, device_id].mean(),
            ]
            rows.append((f"`{kind}`, {device_id}, {series.precision}", len(series.samples), figures))
        for kind, device_id in found:
            error = mean(errors.mean() for (of_kind, _), errors in borrowed.items() if of_kind == kind)
            fits[device_id][kind] = fits[device_id][kind]._replace(borrowed_error=round(error, 3))
        report(title, rows, "Fitted | Held out | Borrowed")
        coverage.append((title, sum(map(len, held_out.values())), coverage_of(held_out, borrowed)))
    report("coverage", coverage, "Held out: within it | Within twice | Borrowed: within it | Within twice")


def errors_of(samples: Sequence[Sample], predicted: Array) -> Array:
    errors: Array = np.abs(predicted / [sample.measured_s for sample in samples] - 1)
    return errors


def coverage_of(held_out: Errors, borrowed: Errors) -> list[float]:
    """The shares of the timings that lie within the stated error, and within twice that: held out, then borrowed.

    The error that a borrowing device is told comes from the other devices alone.
    """
    own = np.concatenate([errors / errors.mean() for errors in held_out.values()])
    lent = np.concatenate(
        [
            errors / mean(others.mean() for key, others in borrowed.items() if key[0] == kind and key[1] != device_id)
            for (kind, device_id), errors in borrowed.items()
        ]
    )
    return [float((ratios <= factor).mean()) for ratios in (own, lent) for factor in (1, 2)]


def report_bounds(fits: Fits) -> None:
    """Which parameters of the fits on kernels ended at a bound other than 0."""
    at_bounds: Counter[tuple[str, float]] = Counter()
    fitted: Counter[str] = Counter()
    for kinds in fits.values():
        for kind, fit in kinds.items():
            for name in FREE[kind]:
                value = getattr(fit.parameters, name)
                fitted[name] += 1
                at_bounds.update((name, end) for end in bounds_of(kind)[name] if end and isclose(value, end))
    print("\n| Parameter | At the bound | Fits | Of |\n|---|---:|---:|---:|")
    for (name, end), times in sorted(at_bounds.items()):
        print(f"| `{name}` | {end:g} | {times} | {fitted[name]} |")


def cnns(folder: Path, fits: Fits) -> None:
    rows, from_kernels = [], dict(fits)
    for series in timing_tables.cnns(folder):
        lent = parameters_of(series.device_id, from_kernels)
        dense = lent["convolution_matrix"]
        start = {
            **lent,
            "convolution_matrix": dense._replace(relayout_slowdown=0.1),
            "grouped": dense._replace(relayout_passes=0.0),  # these were no faster in NHWC
            "depthwise": Parameters(dispatch_us=dense.dispatch_us),
        }
        fit_on = partial(fit_cnns, start)
        found = fit_on(series.samples)
        measured = np.array([sample.measured_s for sample in series.samples])
        figures = []
        for predicted in (fitting.predictor(series.samples)(found), fitting.held_out(series.samples, fit_on)):
            speed_ups = [times[::2] / times[1::2] for times in (predicted, measured)]
            figures += [fitting.mean_error(series.samples, predicted), np.abs(np.subtract(*speed_ups)).mean()]
        record(fits, series, {kind: found[kind] for kind in WHOLE_CNNS}, figures[2])
        rows.append((series.device_id, len(series.samples), figures))
    report("cnn", rows, "Fitted | Its speed-ups | Held out | Its speed-ups")

    # Only these devices were timed in both layouts, so all tensor cores share their cost of the wrong layout.
    shared = relayout_of(*(fits[device_id]["convolution_matrix"].parameters for device_id, *_ in rows))
    for kinds in from_kernels.values():
        if fit := kinds.get("convolution_matrix"):
            kinds["convolution_matrix"] = fit._replace(parameters=fit.parameters._replace(**shared))


def share_dispatch(fits: Fits) -> None:
    """A device without eager timings gets the median dispatch time of those with some: Python's overhead is alike."""
    for operation in ("matmul", "convolution"):
        timed = [fit for kinds in fits.values() if (fit := kinds.get(f"{operation}_vector"))]
        median = float(np.median([fit.parameters.dispatch_us for fit in timed if "NeuSight" in fit.basis]))
        for kinds in fits.values():
            for kind, fit in kinds.items():
                is_alike = kind.startswith(operation) or (operation == "matmul" and kind in SPECIAL_MATMULS)
                if is_alike and "NeuSight" not in fit.basis:
                    kinds[kind] = fit._replace(parameters=fit.parameters._replace(dispatch_us=median))


def check_transformers(folder: Path, fits: Fits) -> None:
    rows = []
    for device_id, timed in timing_tables.transformers(folder).items():
        device = device_with(device_id, fits).under(runtime="eager", tf32=False)
        errors = [abs(estimate(graph, device).time_s / measured_s - 1) for graph, measured_s in timed]
        rows.append((f"{device_id} fp32", len(errors), [mean(errors)]))
    report("transformer", rows, "Never fitted on")


def check_gradients(folder: Path, fits: Fits) -> None:
    rows = []
    for series in timing_tables.gradients(folder):
        error = fitting.error_of(series.samples, parameters_of(series.device_id, fits))
        rows.append((f"{series.device_id} {series.precision}", len(series.samples), [error]))
    report("gradients", rows, "Never fitted on")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=FITTED)
    options = parser.parse_args()

    fits: Fits = {}
    kernels(options.folder, fits)
    report_bounds(fits)
    share_dispatch(fits)
    cnns(options.folder, fits)
    check_transformers(options.folder, fits)
    check_gradients(options.folder, fits)

    tables = {name: {kind: devicefile.fit_table(fit) for kind, fit in fits[name].items()} for name in sorted(fits)}
    replace_file(options.output, f"{json.dumps(HEADER | {'devices': tables}, indent=2)}\n".encode())


if __name__ == "__main__":
    main()
