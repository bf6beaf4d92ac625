"""k copies of the user's own model, each trained without one fold, in step with the fit.

`rows.py` finds the rows that `fit` trains on, `related.py` those that must stay together, and
`splits.py` deals them out. `batches.py` notes the batches that `fit` takes, and `table.py` finds
their rows. `choice.py` decides whether to run folds, and `fold_models.py` trains and scores them,
through the model's own steps in `own_steps.py`.
"""
