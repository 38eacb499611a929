"""Trains flowseer's models on the series that a backtest wrote, and exports them as ONNX."""
