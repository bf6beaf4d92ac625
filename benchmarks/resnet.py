"""ResNet-18 (He et al.) in Keras, with the ImageNet weights of timm/resnet18.a1_in1k."""

from typing import Any

import keras
import numpy as np
from keras import layers


def resnet18(size: int) -> keras.Model:
    """A frozen backbone from photos in [0, 1] to 512 features."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def convolve(x: Any, convolution: str, normalisation: str, stride: int = 1) -> Any:
        kernel = weights[f"{convolution}.weight"].transpose(2, 3, 1, 0)
        conv = layers.Conv2D(kernel.shape[3], kernel.shape[0], stride, use_bias=False)
        norm = layers.BatchNormalization(epsilon=1e-5)
        x = norm(conv(layers.ZeroPadding2D(kernel.shape[0] // 2)(x)))
        conv.set_weights([kernel])
        parts = ("weight", "bias", "running_mean", "running_var")
        norm.set_weights([weights[f"{normalisation}.{part}"] for part in parts])
        return x

    photos = keras.Input((size, size, 3))
    mean, std = [0.485, 0.456, 0.406], np.array([0.229, 0.224, 0.225])
    x = layers.Normalization(mean=mean, variance=std**2)(photos)
    x = layers.ReLU()(convolve(x, "conv1", "bn1", 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, index in np.ndindex(4, 2):
        block, stride = f"layer{stage + 1}.{index}", 2 if stage and not index else 1
        y = layers.ReLU()(convolve(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = convolve(y, f"{block}.conv2", f"{block}.bn2")
        if stride == 2:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = layers.ReLU()(x + y)
    backbone = keras.Model(photos, layers.GlobalAveragePooling2D()(x), name="resnet18")
    backbone.trainable = False
    return backbone
