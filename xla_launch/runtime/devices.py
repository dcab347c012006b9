"""The devices that clusters can run on, by names such as `cpu:0` and `gpu:1`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from xla_launch.runtime.startup import JAX

_BEST_FIRST = ("tpu", "gpu", "cpu")


class DeviceError(ValueError):
    """The device that was asked for is not present."""


@dataclass(frozen=True)
class Device:
    name: str
    kind: str
    # The `jax.Device`.
    handle: Any = field(repr=False, compare=False)

    @property
    def platform(self) -> str:
        return self.name.partition(":")[0]


def list_devices() -> list[Device]:
    """Every device of this process, the best first. Starts JAX."""
    jax = JAX.start()
    devices: list[Device] = []
    for platform in dict.fromkeys([jax.default_backend(), *_BEST_FIRST]):
        with suppress(RuntimeError):  # How JAX says that a platform is absent.
            handles = enumerate(jax.local_devices(backend=platform))
            devices += [Device(f"{platform}:{i}", d.device_kind, d) for i, d in handles]
    return devices


def resolve_device(name: str | None) -> Device:
    """The device of that name, or the best one present for None. Starts JAX."""
    devices = list_devices()
    for device in devices:
        if name is None or device.name == full_name(name):
            return device
    choices = ", ".join(device.name for device in devices)
    raise DeviceError(f"device {name!r} is not present; choose from {choices}")


def check_device(name: str | None) -> None:
    """Raise `DeviceError` for an absent device. The first CPU needs no JAX to be sure of."""
    if name is not None and full_name(name) != "cpu:0":
        resolve_device(name)


def full_name(name: str) -> str:
    """`CPU` is `cpu:0`."""
    return name.lower() if ":" in name else f"{name.lower()}:0"


def may_be_cpu(name: str | None) -> bool:
    """Whether the device is a CPU, as far as can be told without starting JAX."""
    if name is not None:
        return full_name(name).startswith("cpu:")
    return not JAX.started or JAX.start().default_backend() == "cpu"
