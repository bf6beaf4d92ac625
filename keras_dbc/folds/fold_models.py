"""The k copies of a model: one epoch of them, and their held-out predictions."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from keras_dbc import backends
from keras_dbc.backends.copies import Batch, Steps, Way
from keras_dbc.folds.batches import BatchLog
from keras_dbc.folds.memory import FoldPredictions, FoldState
from keras_dbc.folds.own_steps import OwnSteps, runs_in_python
from keras_dbc.folds.proof import Proof, trial_of
from keras_dbc.folds.scoring import Passes
from keras_dbc.folds.splits import Splits
from keras_dbc.folds.table import Table
from keras_dbc.models.attributes import Attributes, is_read_by, objects_preserved
from keras_dbc.utils.budget import Pace
from keras_dbc.utils.errors import NoFoldsError
from keras_dbc.utils.failures import attempt
from keras_dbc.utils.randomness import SavedStates
from keras_dbc.utils.seeds import Seed


class Setting(NamedTuple):
    """What callbacks have set just before a step.

    Attributes:
        attributes: The model's, if they are new and the step sees them.
        values: The new ones of variables, by the variable's id.
    """

    attributes: Attributes | None
    values: dict[int, np.ndarray]


class Taken(NamedTuple):
    """One epoch of the fit.

    Attributes:
        settings: By step. There may be one for after the last.
        may_hide_changes: Whether the user's code has had a turn, and may have changed anything.
    """

    batches: BatchLog
    settings: Mapping[int, Setting]
    may_hide_changes: bool


_Run = tuple[Setting | None, Steps | None]


class FoldModels:
    """They start from the model's present weights and optimizer.

    Args:
        recipe: The model's steps.
        table, splits: What it trains on.
        test_batch_size: That of `fit`'s validation.
        seed: For the random numbers that the layers' own seeds do not give.
        check_pace: Raises if the folds cannot be afforded at a pace.
    """

    def __init__(
        self,
        recipe: OwnSteps,
        table: Table,
        splits: Splits,
        test_batch_size: int,
        seed: int,
        check_pace: Callable[[Pace], None],
    ) -> None:
        self.recipe = recipe
        self.table = table
        self.splits = splits
        self._test_batch_size = test_batch_size
        self._seed = seed
        self._check_pace = check_pace
        self._copies = backends.copies_of(recipe, len(splits.folds))
        self._proof = Proof(recipe, self._copies, backends.runtime_for(recipe.model).on_accelerator)
        self._fresh_values = recipe.fresh_values()
        self._n_epochs = 0
        self._is_in_doubt = True  # whether the faster ways must prove themselves in this epoch
        self._size = 0  # that of the largest batch so far
        self._tests: list[list[Batch]] = []
        # A row that a stream shows late has no fold. Unless rows are related, all train on it.
        self._trains_on = np.zeros((len(splits.folds), len(table.leaves[0])), bool)
        self._trains_on[:, len(splits.groups) :] = splits.are_rows_independent
        for index, fold in enumerate(splits.folds):
            self._trains_on[index, fold.train] = True

    def _test_batches(self) -> list[list[Batch]]:
        held_out = [np.sort(fold.held_out) for fold in self.splits.folds]
        return [self.table.in_batches(rows, self._test_batch_size) for rows in held_out]

    def take_in(self, batches: BatchLog) -> None:
        """Before training on them. Raises if too many of their rows are new."""
        if self.table.add_new(batches) or not self._tests:
            self._copies.set_table(self.table.leaves)
            self._tests = self._test_batches()

    def prepare(self, first: Taken) -> None:
        """Find the fastest way that reproduces the model's step, or raise."""
        self.recipe.seen_attributes = first.settings[0].attributes or self.recipe.seen_attributes
        _, trial = self._runs(first, self.table.ids_in(first.batches, is_peek=True))
        model = self.recipe.model

        def look_at_a_step() -> None:
            self._copies.prepare(trial, itertools.chain(*self._tests))

        with self._copies.seeded(0):
            with objects_preserved(model) as changed:
                look_at_a_step()
            for attribute in changed if runs_in_python(model) else ():
                if is_read_by(look_at_a_step, attribute, model):
                    raise NoFoldsError(
                        f"a training step changes `{attribute.name}` of {attribute.owner.name!r}, "
                        "which its copies would not get. Keep such state in weights or a callback"
                    )
            while len(self._copies.ways) > 1 and not self._is_proven(trial):
                self._drop_way()
        self._check_pace(self._copies.ways[0].pace)

    def _is_proven(self, trial: Steps, may_mix_rows: bool = True) -> bool:
        """A step that draws or counts in Python cannot be repeated without it."""
        host_generators = SavedStates(with_torch=False)
        self.recipe.has_counted = False
        holds = attempt(lambda: self._proof.holds(self._copies.ways[0], trial, may_mix_rows))
        needs_python = host_generators.rewind() or self.recipe.has_counted
        return bool(holds) and not (needs_python and runs_in_python(self.recipe.model))

    def _drop_way(self) -> None:
        del self._copies.ways[0]
        self._copies.forget()

    def train_epoch(self, epoch: int, taken: Taken) -> None:
        """If a faster way fails to prove itself after the epoch, that is done over without it."""
        copies = self._copies
        if not taken.batches.sizes:
            return
        runs, trial = self._runs(taken, self.table.ids_in(taken.batches))
        self._start_afresh()
        if any(step and setting.attributes for step, setting in taken.settings.items()):
            del copies.ways[:-1]  # Tracing again for each step would be slower still.
        seed = int(Seed.FOLD_BATCHES.rng(self._seed, epoch, 1).integers(2**31))
        self._n_epochs += 1
        # A penalty on the whole batch may set in as the weights grow, or as its factor does.
        may_mix_rows = self._n_epochs.bit_count() == 1 or self._sets_the_model(taken)
        self._is_in_doubt = may_mix_rows or (
            taken.may_hide_changes and runs_in_python(self.recipe.model)
        )
        is_stale = True
        while len(copies.ways) > 1:
            self._check_pace(copies.ways[0].pace)
            saved = [copies.read(index) for index in range(len(self.recipe.variables))]
            with copies.seeded(seed):
                has_run = attempt(lambda: self._train(copies.ways[0], runs))
                if has_run and (not self._is_in_doubt or self._is_proven(trial, may_mix_rows)):
                    return
            may_mix_rows = True
            self._is_in_doubt = True
            for index, values in enumerate(saved):
                copies.write(index, values)
            if is_stale:  # Python may have changed what was traced in an earlier epoch.
                copies.forget()
            else:
                self._drop_way()
            is_stale = False
        self._check_pace(copies.ways[0].pace)
        with copies.seeded(seed):
            self._train(copies.ways[0], runs)

    def _sets_the_model(self, taken: Taken) -> bool:
        """Whether callbacks may have set more than the optimizer."""
        recipe = self.recipe
        settings = taken.settings.values()
        indices = [recipe.index_of[key] for setting in settings for key in setting.values]
        has_attributes = any(
            each.attributes not in (None, recipe.seen_attributes) for each in settings
        )
        return has_attributes or any(index < len(recipe.indices) for index in indices)

    def _train(self, way: Way, runs: list[_Run]) -> bool:
        for setting, steps in runs:
            if setting:
                self._apply(setting)
            if steps:
                way.train(steps)
        return True

    def _apply(self, setting: Setting) -> None:
        recipe = self.recipe
        if setting.attributes and setting.attributes != recipe.seen_attributes:
            recipe.seen_attributes = setting.attributes
            self._copies.forget()
        for variable_id, value in setting.values.items():
            self._write_to_all(recipe.index_of[variable_id], value)

    def _write_to_all(self, index: int, value: np.ndarray) -> None:
        self._copies.write(index, np.stack([value] * len(self.splits.folds)))

    def _start_afresh(self) -> None:
        for index, value in enumerate(self._fresh_values, self.recipe.n_lasting):
            self._write_to_all(index, value)

    def _runs(self, taken: Taken, ids: np.ndarray) -> tuple[list[_Run], Steps]:
        """The stretches of steps that share a shape and a setting, and a step for the proof."""
        log = taken.batches
        settings = taken.settings
        sizes = np.array(log.sizes)
        self._size = max(self._size, log.batch_size)
        is_row = np.arange(self._size) < sizes[:, None]
        batches = np.zeros(is_row.shape, "int32")
        batches[is_row] = ids
        is_own = self._trains_on[:, batches] & is_row
        counts = is_own.sum(axis=2, dtype="int32")
        rows = np.take_along_axis(batches[None], np.argsort(~is_own, axis=2, kind="stable"), 2)
        # Not even a masked row is one that the fold holds out.
        rows = np.where(np.arange(self._size) < counts[..., None], rows, rows[..., :1])

        def steps_in(start: int, end: int) -> Steps:
            widths = self.table.widths_of(log.shapes[start])
            return Steps(rows[:, start:end], counts[:, start:end], widths)

        n_steps = len(sizes)
        starts = [
            step
            for step in range(n_steps)
            if not step or step in settings or log.shapes[step] != log.shapes[step - 1]
        ]
        runs: list[_Run] = [
            (settings.get(start), steps_in(start, end))
            for start, end in itertools.pairwise([*starts, n_steps])
        ]
        runs += [(settings[step], None) for step in sorted(settings) if step >= n_steps]
        largest = int(sizes.argmax())
        return runs, trial_of(steps_in(largest, largest + 1), batches[largest, : sizes[largest]])

    def predict(self) -> FoldPredictions:
        """Each fold's scores and predictions for its held-out rows, had the fit ended now."""
        recipe = self.recipe
        held_out = self.splits.held_out
        passes = Passes(len(held_out), lambda: recipe.tested)
        attributes = Attributes(recipe.model)
        self._start_afresh()
        with self._copies.seeded(0):
            if self._is_in_doubt:
                with attributes.held():
                    self._copies.prove_tests(self._tests[0])
            for fold, batches in enumerate(self._tests):
                with attributes.held():
                    passes.add(batches, self._copies.test(fold, batches))
        if self.table.pads_targets and not passes.tell_padding:
            raise NoFoldsError(
                "the targets' length differs by batch, and padding them would change the loss. "
                "Mask the padding, as mask_zero=True does"
            )
        ranks = np.concatenate(list(self._ranks()))
        return passes.together(held_out[ranks], ranks, recipe.model.loss is not None)

    def _ranks(self) -> Iterator[np.ndarray]:
        """Each fold's rows are scored in their own order. These are their indices in `held_out`."""
        start = 0
        for fold in self.splits.folds:
            yield start + np.argsort(fold.held_out, kind="stable")
            start += len(fold.held_out)

    def weights_as_ended(self) -> FoldState:
        recipe = self.recipe
        pairs = zip(recipe.indices, recipe.as_ended, strict=False)
        return FoldState({position: self._copies.read(index) for position, index in pairs}, [])

    def _optimizer_indices(self) -> list[int]:
        """The learning rate is left out, as the folds take the model's."""
        recipe = self.recipe
        rate = getattr(recipe.model.optimizer, "learning_rate", None)  # MultiOptimizer has none.
        indices = range(len(recipe.indices), recipe.n_lasting)
        return [index for index in indices if recipe.variables[index] is not rate]

    def state(self) -> FoldState:
        weights = {position: self._copies.read(i) for i, position in enumerate(self.recipe.indices)}
        return FoldState(weights, [self._copies.read(i) for i in self._optimizer_indices()])

    def load(self, state: FoldState) -> None:
        """A weight that `state` lacks was frozen, so it keeps the model's value."""
        for index, position in enumerate(self.recipe.indices):
            if position in state.weights:
                for written in {index, self.recipe.as_ended[index]}:
                    self._copies.write(written, state.weights[position])
        for index, values in zip(self._optimizer_indices(), state.optimizer, strict=False):
            self._copies.write(index, values)
