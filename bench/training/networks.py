"""GPT-2 124M and ResNet-18 in Kiln, each with its data and its step. Nothing here loads PyTorch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import kiln
from examples.finetune_gpt2 import GPT2
from kiln import Tensor, nn

GPT2_124M = {"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_head": 12, "n_layer": 12}
CLASSES, RATE = 1000, 1e-4


class Job(NamedTuple):
    network: str
    batch: int
    size: int
    """The tokens of a sample, or the side of an image."""
    dtype: str = "bfloat16"
    """Of the products. The weights and the optimiser are in float32."""

    @property
    def name(self) -> str:
        return f"{self.network} {self.batch}x{self.size}"


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            shrink = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shrink, nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(kiln.relu(self.bn1(self.conv1(x)))))
        return kiln.relu(y + self.downsample(x))


class ResNet18(nn.Module):
    """Its tensors have the names of timm's."""

    def __init__(self) -> None:
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(_Residual(max(width // 2, 64), width), _Residual(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, CLASSES)

    def forward(self, x: Tensor) -> Any:
        x = kiln.max_pool2d(kiln.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def data_for(job: Job) -> tuple[Any, Any]:
    """Random inputs and labels."""
    dice = np.random.default_rng(0)
    if job.network == "gpt2":
        inputs, labels = dice.integers(GPT2_124M["vocab_size"], size=(2, job.batch, job.size))
        return inputs, labels
    images = dice.standard_normal((job.batch, 3, job.size, job.size), np.float32)
    return images, dice.integers(CLASSES, size=job.batch)


def model_for(job: Job, device: str) -> nn.Module:
    if job.network != "gpt2":
        return ResNet18().to(device)
    model = GPT2(GPT2_124M).to(device)
    model.wte.weight *= 0.02
    model.wpe.weight *= 0.02
    return model


def step_for(job: Job, model: nn.Module, device: str) -> Callable[[], Tensor]:
    """Gives the loss before its update."""
    optimizer = kiln.optim.AdamW(model, RATE)

    def loss_of(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
        with kiln.autocast(job.dtype):
            return kiln.cross_entropy(model(inputs), labels)

    @kiln.jit
    def step(inputs: Tensor, labels: Tensor) -> Any:
        loss, gradients = kiln.value_and_grad(loss_of)(model, inputs, labels)
        optimizer.step(gradients)
        return loss

    inputs, labels = (Tensor(x, device=device) for x in data_for(job))
    return lambda: step(inputs, labels)
