"""Trains flowseer's models on the series that a backtest wrote, and exports them as ONNX."""

import os

# Without this, ONNX Runtime reports to Microsoft as soon as it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
