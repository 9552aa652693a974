"""Loads bundled devices and users' own, and lends each the time parameters that it has no timings for."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from costmodel import limits, pipes
from costmodel.errors import CostModelError, pick
from costmodel.files import readable_name
from costmodel.hardware import devicefile
from costmodel.hardware.device import Device
from costmodel.hardware.parameters import KINDS, LAST_STAND_INS, SPECIAL_MATMULS, STAND_INS, Fit, Standing

DEFAULT_DEVICE = "a100-sxm-80gb"
FITTED = Path(__file__).parent / "fitted.json"
"""JSON, since every command reads it, and TOML of this size takes as long to parse as a model does."""
_FOLDER = Path(__file__).parent / "devices"
_LAST_RESORT = ("a100-sxm-80gb", "a100-pcie-80gb", "v100-sxm2", "rtx-3090", "h100-sxm")
"""Between them these have every kind of kernel, for an accelerator that has no relative."""

Fits = Mapping[str, Mapping[str, Fit]]
"""By device and kind of kernel."""


def devices() -> list[Device]:
    """The bundled devices."""
    return [bundled(device_id) for device_id in bundled_ids()]


def load_device(device: str | os.PathLike[str] | Device = DEFAULT_DEVICE) -> Device:
    """A bundled device by its id, or the one that a TOML file describes."""
    if isinstance(device, Device):
        return device
    path = Path(device)
    if path.suffix.lower() != ".toml" and not path.is_file() and not pipes.is_pipe(device):
        return bundled(pick("device", str(device), bundled_ids()))
    try:
        if pipes.is_pipe(device):
            return parse_device(pipes.read(device, limits.DEVICE_FILE_BYTES), Path(pipes.label(device)).name)
        with path.open("rb") as file:  # one byte past the limit is enough to refuse it
            return parse_device(file.read(limits.DEVICE_FILE_BYTES + 1), path.name)
    except OSError as error:
        raise CostModelError(f"{path}: {error.strerror}") from None


def parse_device(content: bytes, filename: str, device_id: str | None = None) -> Device:
    try:
        return with_borrowed(devicefile.read(content, device_id or readable_name(Path(filename).stem)))
    except CostModelError as error:
        raise CostModelError(f"{filename}: {error}") from None


def is_bundled(device: Device) -> bool:
    """Whether a device is the bundled one of its id. A user's `t4.toml` has the id `t4` too, but other figures."""
    if device.id not in bundled_ids():
        return False
    return devicefile.to_document(device) == devicefile.to_document(bundled(device.id))


def device_text(device: Device) -> str:
    """The text of the device's file."""
    import tomli_w

    return tomli_w.dumps(devicefile.to_document(device))


def edited(device: Device, device_id: str, changes: Mapping[str, Any]) -> Device:
    """The device with some keys of its file replaced, or taken out where the value is None."""
    document = {key: value for key, value in {**devicefile.to_document(device), **changes}.items() if value is not None}
    return with_borrowed(devicefile.from_document(document, device_id))


def renamed(device: Device, name: str) -> Device:
    """The device under another name. Parameters that were fitted on it still count as its own."""
    fits = {kind: fit._replace(origin=name) if fit.standing == "own" else fit for kind, fit in device.fits.items()}
    return replace(device, name=name, fits=fits)


def with_borrowed(device: Device, fitted: Fits | None = None) -> Device:
    """Give each kind of kernel the parameters of the first of the device's relatives that has some."""
    fitted = _fitted() if fitted is None else fitted
    relatives = [pick("relative", name, bundled_ids()) for name in device.relatives]
    donors: list[tuple[Mapping[str, Fit], Standing]] = [(device.fits, "relative")]
    donors += [(fitted.get(name, {}), "relative") for name in relatives]
    if device.kind != "cpu":
        donors += [(fitted.get(name, {}), "distant") for name in _LAST_RESORT if name not in relatives]
    borrowed: dict[str, Fit] = {}
    for fits, standing in donors:
        for kind in KINDS.keys() - borrowed.keys():
            if fit := fits.get(kind):
                is_own = fit.origin == device.name and (fits is device.fits or device.id in relatives)
                borrowed[kind] = fit._replace(standing="own" if is_own else standing)
            elif fit := fits.get(STAND_INS.get(kind, "")):
                borrowed[kind] = fit._replace(standing="stand-in")
    for kind, other in LAST_STAND_INS.items():
        if kind not in borrowed and other in borrowed:
            borrowed[kind] = borrowed[other]._replace(standing="stand-in")
    # A file's own parameters for matmuls hold for all of them, unless it lists the special kinds too.
    own = {*device.fits, *SPECIAL_MATMULS} if "matmul_matrix" in device.fits else device.fits.keys()
    return replace(device, borrowed={kind: fit for kind, fit in borrowed.items() if kind not in own})


@cache
def bundled_ids() -> Sequence[str]:
    return tuple(sorted(path.stem for path in _FOLDER.glob("*.toml")))


@cache
def bundled(device_id: str) -> Device:
    """A device with timings lists itself as its first relative, so that a copy of its file borrows its parameters."""
    device = devicefile.read((_FOLDER / f"{device_id}.toml").read_bytes(), device_id)
    if device_id in _fitted():
        device = replace(device, relatives=(device_id, *device.relatives))
    return with_borrowed(device)


@cache
def _fitted() -> Fits:
    tables = json.loads(FITTED.read_bytes())["devices"]
    return {device_id: devicefile.read_fits(kinds, "") for device_id, kinds in tables.items()}
