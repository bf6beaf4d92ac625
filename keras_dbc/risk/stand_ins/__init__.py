"""Stand-ins for unseen rows, made from the training data alone.

A stand-in has a training row's label, but not what lets a model memorise that row. Each kind of
feature has a strategy of its own, and `choice` picks them. The constants in this package were
chosen on the tuning part of the stopping benchmark.
"""
