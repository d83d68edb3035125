"""The state that `batch`, `calibrate` and `fit` make of a row."""
