"""The CUDA runtime API, one module for each of its chapters."""

from racetrace_collector.runtime.calls import allocation, copies, devices, driver, execution, registration, streams
from racetrace_collector.runtime.registry import ENTRIES

__all__ = ["ENTRIES", "allocation", "copies", "devices", "driver", "execution", "registration", "streams"]
