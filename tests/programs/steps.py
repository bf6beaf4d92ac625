"""Methods that users override: a `train_step` for each backend, and `compute_loss`."""

import keras
from keras import ops


def reconstruction_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
    return ops.mean(ops.square(ops.cast(x, "float32") - y_pred)) + sum(self.losses)


def update_metrics(model, loss, x, y, y_pred, weights):
    for metric in model.metrics:
        if metric.name == "loss":
            metric.update_state(loss)
    return model.compute_metrics(x, y, y_pred, weights)


def tensorflow_step(self, data):
    import tensorflow as tf

    x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
    with tf.GradientTape() as tape:
        y_pred = self(x, training=True)
        loss = self.compute_loss(x, y, y_pred, weights)
        # The factor makes this step differ from Keras's own.
        scaled = self.optimizer.scale_loss(loss / 2)
    self.optimizer.apply(tape.gradient(scaled, self.trainable_weights), self.trainable_weights)
    return update_metrics(self, loss, x, y, y_pred, weights)


def torch_step(self, data):
    import torch

    x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
    self.zero_grad()
    y_pred = self(x, training=True)
    loss = self.compute_loss(x, y, y_pred, weights)
    self.optimizer.scale_loss(loss / 2).backward()
    gradients = [weight.value.grad for weight in self.trainable_weights]
    with torch.no_grad():
        self.optimizer.apply(gradients, self.trainable_weights)
        return update_metrics(self, loss, x, y, y_pred, weights)


def jax_step(self, state, data):
    import jax

    trainable, fixed, slots, totals = state
    x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
    differentiated = jax.value_and_grad(self.compute_loss_and_updates, has_aux=True)
    (_, (loss, y_pred, fixed, totals)), gradients = differentiated(
        trainable, fixed, totals, x, y, weights, training=True, optimizer_variables=slots
    )
    gradients = [gradient / 2 for gradient in gradients]
    trainable, slots = self.optimizer.stateless_apply(slots, gradients, trainable)
    mapping = list(zip(self.metrics_variables, totals, strict=True))
    with keras.StatelessScope(state_mapping=mapping) as scope:
        logs = update_metrics(self, loss, x, y, y_pred, weights)
    totals = [scope.get_current_value(variable) for variable in self.metrics_variables]
    return logs, (trainable, fixed, slots, totals)


TRAIN_STEPS = {"tensorflow": tensorflow_step, "torch": torch_step, "jax": jax_step}
