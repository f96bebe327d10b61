"""Emulates whole machines as trees of files, so that the unmodified agent runs on them.

Beside the files of a real node, two markers tell the fake GPU tools of a fault:

- `state/nvml/gpu<i>/lost` exists while that GPU is off the bus.
- `state/tool_hang` exists while every GPU tool must hang.

A lost AMD or Intel GPU has no marker: its `hwmon/hwmon<n>` directory is gone.
"""
