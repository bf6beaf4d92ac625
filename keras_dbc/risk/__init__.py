"""Risk: a model's error on stand-ins for unseen rows, which is a signal to stop training on.

`stand_ins/` makes the stand-ins, and `referee.py` checks that they can be trusted. `preparing.py`
does both once and returns a `RiskMeter`, which scores the model in each epoch with `error.py`.
`second_opinion.py` and `calibration.py` use the referee to find wrong labels.
"""
