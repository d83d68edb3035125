"""What `batch`, `calibrate` and `fit` make of a row: its state and its labels."""
