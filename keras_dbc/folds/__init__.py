"""k copies of the user's own model, each trained without one fold, in step with the fit.

`rows.py` finds the rows that `fit` trains on, `related.py` those that must stay together, and
`splits.py` deals them out. `choice.py` decides whether to run folds, `fold_models.py` trains them,
and `scoring.py` turns their held-out predictions into the model's own metrics.
"""
