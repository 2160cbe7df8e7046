"""Convolutions and their gradients: against cuDNN or oneDNN, in the same layout."""

import functools
import math
import random
from typing import Any, Literal, NamedTuple

import torch

import kiln
from bench import pytorch, pytorch_forms
from bench.contest import Contest
from bench.modes import Mode
from bench.problem import Convolution
from bench.pytorch import Check
from bench.session import Case, Finish, Session

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


class Layer(NamedTuple):
    """A convolution of square images `x` with filters `w`, whose result has the shape of `dy`."""

    batch: int
    inputs: int
    outputs: int
    size: int
    window: int
    stride: int = 1
    groups: int = 1
    work: Literal["", "transposed", "input gradient", "weight gradient"] = ""
    """A transposed convolution goes from `dy` to `x`, as the input gradient does."""
    layout: Literal["NCHW", "NHWC"] = "NCHW"

    @property
    def padding(self) -> int:
        return (self.window - 1) // 2

    @property
    def shapes(self) -> dict[str, tuple[int, int, int, int]]:
        small = (self.size + 2 * self.padding - self.window) // self.stride + 1
        return {
            "x": (self.batch, self.inputs, self.size, self.size),
            "dy": (self.batch, self.outputs, small, small),
            "w": (self.outputs, self.inputs // self.groups, self.window, self.window),
        }

    @property
    def result(self) -> str:
        return {"": "dy", "weight gradient": "w"}.get(self.work, "x")

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.shapes["dy"]) * math.prod(self.shapes["w"][1:])

    @property
    def name(self) -> str:
        first, last = ("dy", "x") if self.work == "transposed" else ("x", "dy")
        (batch, channels, size, _), made = self.shapes[first], self.shapes[last][1]
        groups = "depthwise" if self.groups == self.inputs else f"{self.groups} groups"
        window = f"{self.window}x{self.window}" + f"/{self.stride}" * (self.stride > 1)
        words = f"{batch}x{channels} to {made} at {size}", window, groups * (self.groups > 1)
        return " ".join(filter(None, (self.layout, *words, self.work)))


def listed(batch: int) -> list[Layer]:
    """Layers of ResNet, ResNeXt, MobileNet, ConvNeXt and a U-Net."""
    layers = [
        Layer(batch, 3, 64, 224, 7, stride=2),
        Layer(batch, 64, 64, 56, 3),
        Layer(batch, 256, 256, 28, 3, stride=2),
        Layer(batch, 512, 512, 7, 3),
        Layer(batch, 320, 320, 32, 3),
        Layer(batch, 1024, 256, 14, 1),
        Layer(batch, 256, 256, 28, 3, groups=32),
        Layer(batch, 144, 144, 56, 3, groups=144),
        Layer(batch, 192, 192, 28, 7, groups=192),
    ]
    return [layer._replace(layout=layout) for layer in layers for layout in ("NHWC", "NCHW")]


_FAMILIES = "dense", "grouped", "depthwise", "transposed", "input gradient", "weight gradient"


def _draw(dice: random.Random, family: str, batch: int) -> Layer:
    inputs, outputs = dice.choices((24, 32, 64, 96, 128, 192, 256, 384, 512, 768, 1024), k=2)
    size = dice.choice((7, 14, 16, 19, 28, 32, 35, 56, 64, 112))
    layer = Layer(
        batch, inputs, outputs, size, dice.choice((1, 3, 3, 3, 5)), dice.choice((1, 1, 2))
    )
    match family:
        case "grouped":
            groups = dice.choice([n for n in (2, 4, 8, 16, 32) if inputs % (4 * n) == 0])
            return layer._replace(outputs=inputs, window=3, groups=groups)
        case "depthwise":
            return layer._replace(outputs=inputs, window=dice.choice((3, 5, 7)), groups=inputs)
        case "transposed":
            window = dice.choice((2, 3, 4))
            return layer._replace(size=size + size % 2, window=window, stride=2, work="transposed")
        case "input gradient" | "weight gradient":
            forward = _draw(dice, dice.choice(("dense", "dense", "grouped", "depthwise")), batch)
            return forward._replace(work=family)
        case _:
            return layer


def generate(seed: str, count: int, on_gpu: bool) -> list[Layer]:
    """The families take turns, in one layout and then the other. None depends on `count`."""
    batches, most_flops = ((8, 32, 64, 128), 1.5e11) if on_gpu else ((1, 2, 4, 8), 4e9)
    least, most = (2e6, 5e7) if on_gpu else (1e5, 4e6)  # elements of the larger image
    drawn: list[Layer] = []
    for position in range(count):
        dice, (lap, family) = random.Random(f"{seed} {position}"), divmod(position, len(_FAMILIES))
        while len(drawn) == position:
            layer = _draw(dice, _FAMILIES[family], dice.choice(batches))
            layer = layer._replace(layout="NCHW" if lap % 2 else "NHWC")
            elements = max(math.prod(layer.shapes[name]) for name in ("x", "dy"))
            is_new = layer not in drawn + listed(layer.batch)
            if is_new and least <= elements <= most and layer.flops <= most_flops:
                drawn.append(layer)
    return drawn


def _weight_gradient(layer: Layer, mode: Mode, x: kiln.Tensor, dy: kiln.Tensor) -> kiln.Tensor:
    x = kiln.pad(x, [None, None, (layer.padding,) * 2, (layer.padding,) * 2])
    for axis in 2, 3:
        x = kiln.windows(x, layer.window, axis, stride=layer.stride)
    x, dy = (t.reshape(layer.batch, layer.groups, -1, *t.shape[2:]) for t in (x, dy))
    dw = kiln.einsum("ngiyxrs,ngoyx->goirs", x, dy, precision=mode.precision)
    return dw.reshape(layer.shapes["w"])


def _in_kiln(layer: Layer, mode: Mode, w: Any, *images: kiln.Tensor) -> kiln.Tensor:
    """Images, and the result, are stored in the layer's layout."""
    if layer.layout == "NHWC":
        images = tuple(image.permute(_TO_NCHW) for image in images)
    options: dict[str, Any] = {"stride": layer.stride, "padding": layer.padding}
    options |= {"groups": layer.groups, "precision": mode.precision}
    if layer.result == "dy":
        result = kiln.conv2d(images[0], w, **options)
    elif layer.result == "x":
        unread = (layer.size + 2 * layer.padding - layer.window) % layer.stride
        result = kiln.conv_transpose2d(images[0], w, output_padding=unread, **options)
    else:
        result = _weight_gradient(layer, mode, *images)
    return result.permute(_TO_NHWC) if layer.layout == "NHWC" else result


def _forms(layer: Layer, given: dict[str, Any], layout: str) -> pytorch.Forms:
    operation = Convolution(
        (layer.window,) * 2,
        (layer.stride,) * 2,
        ((layer.padding,) * 2,) * 2,
        groups=layer.groups,
        image=(layer.size,) * 2,
    )
    return pytorch_forms.convolutions(operation, given, layout)


def _check(layer: Layer, mode: Mode, given: dict[str, Any]) -> Check:
    """In float64. A result that is linear in one batch of images is checked through a sum of them
    with random signs, so that every element counts and the reference convolves one image."""
    exact = {name: x.double() for name, x in given.items()}
    if layer.result == "w":
        reference, *_ = _forms(layer, exact, "NCHW").values()
        terms = math.prod(layer.shapes["dy"]) // layer.outputs
        return pytorch.close_to(reference(), mode.tolerance + 2.0**-23 * terms**0.5)
    signs = torch.randint(2, (layer.batch, 1, 1, 1), device=given["w"].device) * 2 - 1

    def combined(images: Any) -> Any:
        return (images.double() * signs).sum(0, keepdim=True)

    exact = {name: x if name == "w" else combined(x) for name, x in exact.items()}
    reference, *_ = _forms(layer, exact, "NCHW").values()
    return pytorch.close_to(reference(), mode.tolerance, combined)


def prepare(session: Session, layer: Layer, mode: Mode) -> Finish:
    pytorch.configure(session, mode)
    scales = {"x": 1, "dy": 0.1, "w": 0.1}
    given = {
        name: pytorch.normal(session, mode, *shape, scale=scales[name])
        for name, shape in layer.shapes.items()
        if name != layer.result
    }
    check, forms = _check(layer, mode, given), _forms(layer, given, layer.layout)
    order = _TO_NHWC if layer.layout == "NHWC" else (0, 1, 2, 3)
    back = [order.index(axis) for axis in range(4)]
    w = pytorch.to_kiln(session, given["w"]) if "w" in given else None
    return Contest(
        functools.partial(_in_kiln, layer, mode, w),
        [pytorch.to_kiln(session, x.permute(order)) for name, x in given.items() if name != "w"],
        forms,
        check,
        layer.flops,
        size=sum(map(math.prod, layer.shapes.values())) * getattr(torch, mode.dtype).itemsize,
        as_peers_have_it=lambda result: result.permute(back),
    ).prepare(session)


def cases(layers: list[Layer], mode: Mode) -> list[Case]:
    return [Case(layer.name, prepare, (layer, mode)) for layer in layers]
