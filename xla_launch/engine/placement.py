"""What happens when an eager op meets an input that is on another device."""

from __future__ import annotations

import threading
import warnings

from xla_launch.configuration import one_of
from xla_launch.engine.dispatch import caller
from xla_launch.ops.tensorflow.dtypes import INT32, DType

POLICIES = ("explicit", "warn", "silent", "silent_for_int32")


class PlacementError(ValueError):
    """An input is on another device than its op, and the policy allows no copy."""


class Placement(threading.local):
    """Each thread starts with the context's device and policy."""

    def __init__(self, device: str, policy: str) -> None:
        self.device, self.policy = device, checked_policy(policy)

    def check(self, op: str, position: int, dtype: DType, device: str) -> None:
        if self.policy == "silent":
            return
        complaint = f"{op} runs on {self.device}, and its input {position} is on {device}"
        if self.policy == "warn":
            warnings.warn_explicit(f"{complaint}, so it is copied", UserWarning, *caller())
        elif self.policy == "explicit" or dtype != INT32:
            raise PlacementError(f"{complaint}; copy it with .to({self.device!r})")


def checked_policy(policy: str) -> str:
    if policy not in POLICIES:
        raise ValueError(f"{policy!r} is no placement policy; {one_of(POLICIES)}")
    return policy
