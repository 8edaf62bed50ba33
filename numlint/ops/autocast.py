"""In which dtype autocast runs an operation. All in-place forms keep their operands' dtype."""

from __future__ import annotations

from enum import Enum


class Autocast(Enum):
    """The precision, and the device types on which it applies."""

    UNCHANGED = ("", ())
    HALF = ("half", ("cuda", "cpu"))
    HALF_ON_CUDA = ("half", ("cuda",))
    FLOAT32 = ("float32", ("cuda", "cpu"))
    FLOAT32_ON_CUDA = ("float32", ("cuda",))
    FLOAT32_ON_CPU = ("float32", ("cpu",))

    def dtype(self, device: str, half: str) -> str | None:
        """The dtype under `autocast(device, half)`; None if that is left to the operands."""
        precision, devices = self.value
        if device not in devices:
            return None
        return half if precision == "half" else precision
