"""Downloads ResNet-18, and writes resnet18.onnx and labels.txt for classify.c.

Its authors publish PyTorch weights only, so this needs: pip install timm onnx
"""

import warnings
from pathlib import Path

import timm
import torch

model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
with warnings.catch_warnings(action="ignore"):
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 224, 224),),
        "resnet18.onnx",
        input_names=["pixel_values"],
        output_names=["scores"],
        dynamic_axes={"pixel_values": {0: "batch"}},
        dynamo=False,
    )
classes = timm.data.ImageNetInfo()
Path("labels.txt").write_text("".join(f"{classes.index_to_description(i)}\n" for i in range(1000)))
