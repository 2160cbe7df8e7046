"""Small random models against eager PyTorch, with no operator left to it."""

import copy
import functools
import os

import torch

HOST = os.environ.get("KILN_TEST_HOST", "interp")
TEXT = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
ENCODER = {
    **TEXT,
    "intermediate_size": 24,
    "hidden_dropout_prob": 0,
    "attention_probs_dropout_prob": 0,
}
DECODER = {**TEXT, "intermediate_size": 24, "num_key_value_heads": 1, "head_dim": 8}
TWO_SIDES = {
    "vocab_size": 50,
    "d_model": 16,
    "dropout": 0,
    **{
        f"{side}_{name}": n
        for side in ("encoder", "decoder")
        for name, n in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 24))
    },
}


def images(size=32):
    return {"x": torch.randn(2, 3, size, size)}


def of_timm(name, size=32, **options):
    import timm

    return timm.create_model(name, num_classes=5, **options), images(size)


def of_efficientnet(*blocks):
    from timm.models._efficientnet_builder import decode_arch_def
    from timm.models.efficientnet import EfficientNet

    stages = decode_arch_def([[block] for block in blocks])
    options = {"stem_size": 8, "num_features": 16, "act_layer": torch.nn.SiLU, "pad_type": "same"}
    return EfficientNet(stages, num_classes=5, **options), images(18)


def of_metaformer():
    from timm.models.metaformer import MetaFormer

    return MetaFormer(
        num_classes=5,
        depths=(1, 1),
        dims=(8, 16),
        norm_layers=functools.partial(torch.nn.GroupNorm, 2),
    ), images(16)


def of_torchvision(name):
    from torchvision import models

    if name == "resnext":
        model = models.ResNet(models.resnet.Bottleneck, [1] * 4, 5, groups=2, width_per_group=4)
        model.layer2 = model.layer3 = model.layer4 = torch.nn.Identity()
        model.fc = torch.nn.Linear(256, 5)
    elif name == "densenet":
        model = models.DenseNet(4, (2, 1), 8, 2, num_classes=5)
    elif name == "shufflenet":
        model = models.ShuffleNetV2([2, 1, 1], [4, 8, 8, 8, 16], 5)
        return model, images(64)
    elif name == "mobilenet_v3":
        block = models.mobilenetv3.InvertedResidualConfig
        blocks = [block(8, 3, 16, 8, True, "RE", 1, 1, 1), block(8, 5, 16, 8, True, "HS", 2, 1, 1)]
        model = models.MobileNetV3(blocks, 16, 5, dropout=0)
    else:
        model = models.VisionTransformer(16, 8, 1, 2, 16, 24, num_classes=5)
    return model, images(16)


def of_transformers(kind, inputs=None, **options):
    import transformers

    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**options))
    ids, mask = torch.randint(3, 50, (2, 7)), torch.ones(2, 7, dtype=torch.int64)
    mask[1, 5:] = 0
    return model, {
        "input_ids": ids,
        "attention_mask": mask,
        "labels": ids.clone(),
    } if inputs is None else inputs


def pixels(size=16):
    return {"pixel_values": torch.randn(2, 3, size, size)}


ARCHITECTURES = {
    "timm resnet": lambda: of_timm("resnet10t", 40, channels=(8, 8, 8, 8), stem_width=8),
    "timm vit": lambda: of_timm("vit_tiny_patch16_224", img_size=32, embed_dim=12, depth=1),
    "timm convnext_v2": lambda: of_timm("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 8, 8, 8)),
    "timm swin": lambda: of_timm(
        "swin_tiny_patch4_window7_224",
        img_size=32,
        embed_dim=8,
        depths=(2, 1),
        num_heads=(2, 2),
        window_size=4,
        drop_path_rate=0,
    ),
    "timm efficientnet": lambda: of_efficientnet(
        "ds_r1_k3_s1_c8_se0.25", "ir_r1_k5_s2_e2_c8_se0.25"
    ),
    "timm poolformer": lambda: of_metaformer(),
    "timm eva": lambda: of_timm("eva02_tiny_patch14_224", 28, img_size=28, embed_dim=24, depth=1),
    "torchvision resnext": lambda: of_torchvision("resnext"),
    "torchvision densenet": lambda: of_torchvision("densenet"),
    "torchvision shufflenet": lambda: of_torchvision("shufflenet"),
    "torchvision mobilenet_v3": lambda: of_torchvision("mobilenet_v3"),
    "torchvision vit": lambda: of_torchvision("vit"),
    "bert": lambda: of_transformers("BertForMaskedLM", **ENCODER),
    "deberta": lambda: of_transformers(
        "DebertaV2ForMaskedLM",
        **ENCODER,
        relative_attention=True,
        position_buckets=4,
        pos_att_type=["c2p", "p2c"],
    ),
    "gpt2": lambda: of_transformers(
        "GPT2LMHeadModel", **TEXT, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0
    ),
    "llama": lambda: of_transformers("LlamaForCausalLM", **DECODER),
    "gemma2": lambda: of_transformers("Gemma2ForCausalLM", **DECODER, sliding_window=4),
    "bloom": lambda: of_transformers("BloomForCausalLM", **TEXT),
    "t5": lambda: of_transformers(
        "T5ForConditionalGeneration",
        **TEXT,
        d_kv=8,
        d_ff=24,
        num_decoder_layers=1,
        dropout_rate=0,
        decoder_start_token_id=0,
    ),
    "whisper": lambda: of_transformers(
        "WhisperModel",
        {"input_features": torch.randn(2, 6, 12), "decoder_input_ids": torch.randint(50, (2, 5))},
        **TWO_SIDES,
        num_mel_bins=6,
        max_source_positions=6,
        pad_token_id=0,
    ),
    "clip": lambda: of_transformers(
        "CLIPVisionModel", pixels(), **TEXT, intermediate_size=24, image_size=16, patch_size=8
    ),
    "segformer": lambda: of_transformers(
        "SegformerForSemanticSegmentation",
        {**pixels(), "labels": torch.randint(2, (2, 16, 16))},
        num_encoder_blocks=2,
        depths=[1, 1],
        hidden_sizes=[8, 8],
        sr_ratios=[2, 1],
        decoder_hidden_size=8,
        drop_path_rate=0.0,
        classifier_dropout_prob=0.0,
    ),
}
CASES, IN_CI = list(ARCHITECTURES), 3


def results(model, inputs):
    """Its float tensors."""
    output = model(inputs["x"]) if "x" in inputs else model(**inputs)
    values = [output] if isinstance(output, torch.Tensor) else output.values()
    return [x for x in values if isinstance(x, torch.Tensor) and x.is_floating_point()]


def assert_close(found, wanted):
    """Some gradients are sums that cancel, so the largest of all sets the least tolerance."""
    assert found.keys() == wanted.keys()
    floor = 1e-5 * max(x.abs().max().item() for x in wanted.values())
    for name, x in wanted.items():
        atol = 1e-4 * x.abs().max().item() + floor
        torch.testing.assert_close(
            found[name], x, rtol=1e-3, atol=atol, msg=lambda m, n=name: f"{n}: {m}"
        )


def train(model, call, inputs):
    outputs = results(call, inputs)
    generator = torch.Generator().manual_seed(1)
    sum((y * torch.randn(y.shape, generator=generator).to(y)).sum() for y in outputs).backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return (
        dict(enumerate(outputs)),
        gradients,
        {k: x.double() for k, x in model.state_dict().items()},
    )


def test_a_model_agrees_with_eager_pytorch(case, place):
    eager, inputs = ARCHITECTURES[case]()
    with torch.no_grad():  # some start at zero, which would hide others' gradients
        for parameter in eager.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    eager, inputs = eager.to(place), {name: x.to(place) for name, x in inputs.items()}
    model = copy.deepcopy(eager)
    compiled = torch.compile(model, backend="kiln", options={"host": HOST, "fallback": False})
    for found, wanted in zip(
        train(model, compiled, inputs), train(eager, eager, inputs), strict=True
    ):
        assert_close(found, wanted)
    model.eval(), eager.eval()
    with torch.no_grad():
        assert_close(*(dict(enumerate(results(each, inputs))) for each in (compiled, eager)))
