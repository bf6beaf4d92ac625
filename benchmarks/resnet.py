"""ResNet-18 (He et al.) in Keras, new or with the ImageNet weights of timm/resnet18.a1_in1k."""

from typing import Any

import keras
import numpy as np
from keras import layers


def untrained(size: int) -> keras.Model:
    """A backbone from photos in [0, 1] to 512 features. Its layers have timm's names, with "-"."""

    def convolve(x: Any, names: tuple[str, str], filters: int, side: int, stride: int = 1) -> Any:
        x = layers.ZeroPadding2D(side // 2)(x)
        x = layers.Conv2D(filters, side, stride, use_bias=False, name=names[0])(x)
        return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=names[1])(x)

    photos = keras.Input((size, size, 3))
    mean, std = [0.485, 0.456, 0.406], np.array([0.229, 0.224, 0.225])
    x = layers.Normalization(mean=mean, variance=std**2)(photos)
    x = layers.ReLU()(convolve(x, ("conv1", "bn1"), 64, 7, 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, index in np.ndindex(4, 2):
        block, stride = f"layer{stage + 1}-{index}", 2 if stage and not index else 1
        filters = 64 * 2**stage
        y = layers.ReLU()(convolve(x, (f"{block}-conv1", f"{block}-bn1"), filters, 3, stride))
        y = convolve(y, (f"{block}-conv2", f"{block}-bn2"), filters, 3)
        if stride == 2:
            x = convolve(x, (f"{block}-downsample-0", f"{block}-downsample-1"), filters, 1, stride)
        x = layers.ReLU()(x + y)
    return keras.Model(photos, layers.GlobalAveragePooling2D()(x), name="resnet18")


def resnet18(size: int) -> keras.Model:
    """The backbone, pretrained and frozen."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    backbone = untrained(size)
    for layer in backbone.layers:
        name = layer.name.replace("-", ".")
        if isinstance(layer, layers.Conv2D):
            layer.set_weights([weights[f"{name}.weight"].transpose(2, 3, 1, 0)])
        elif isinstance(layer, layers.BatchNormalization):
            parts = ("weight", "bias", "running_mean", "running_var")
            layer.set_weights([weights[f"{name}.{part}"] for part in parts])
    backbone.trainable = False
    return backbone
