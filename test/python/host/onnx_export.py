"""Exports a small convolutional network to ONNX, and prints images with what torch makes of them."""

import json
import sys

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)).eval()
images = torch.rand(4, 3, 64, 64) * torch.arange(1, 5).reshape(4, 1, 1, 1)
torch.onnx.export(
    model,
    (images,),
    sys.argv[1],
    input_names=["image"],
    output_names=["logits"],
    dynamic_axes={"image": {0: "batch"}},
    dynamo=False,
)
print(json.dumps({"pixels": images.ravel().tolist(), "logits": model(images).ravel().tolist()}))
