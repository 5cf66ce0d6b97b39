"""Export the small families, which are cheap to compile and to emulate. All but `bert` have fixed sizes and batch 1."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
import transformers as hf

from benchmarks import convnets, samples
from benchmarks.exports import EAGER, Positional, with_noise

LAYERS = 3  # What is left of the models with real weights.
PAST = 31  # The positions in the cache of a decoding step.
_BY_DYNAMO = ("smollm2_step", "bert")
_TRANSFORMER = {"hidden_size": 128, "intermediate_size": 512, "num_attention_heads": 4, "num_hidden_layers": 2}
_KINDS = ("key", "value")


class DecodingStep(torch.nn.Module):
    """SmolLM2 with its cache as plain tensors."""

    def __init__(self) -> None:
        super().__init__()
        options = {"num_hidden_layers": LAYERS, "dtype": torch.float32, **EAGER}
        self.llama = hf.AutoModelForCausalLM.from_pretrained(samples.SMOLLM2, **options)

    def forward(self, input_ids, attention_mask, position_ids, **past):  # type: ignore[no-untyped-def]
        cache = hf.DynamicCache()
        for i in range(len(past) // 2):
            cache.update(past[f"past_key_{i}"], past[f"past_value_{i}"], i)
        logits = self.llama(input_ids, attention_mask, position_ids, past_key_values=cache, use_cache=True).logits
        result = {"logits": logits}
        for i, layer in enumerate(cache.layers):
            result |= {f"present_key_{i}": layer.keys, f"present_value_{i}": layer.values}
        return result


@torch.no_grad()
def decoding_steps(texts: list[samples.Inputs]) -> list[samples.Inputs]:
    """For each text, one of its tokens and the cache of those before it, which is padded on the left."""
    model, steps, rng = DecodingStep().eval(), [], np.random.default_rng(0)
    for text in texts:
        position = int(rng.integers(PAST // 2, min(PAST, text["attention_mask"].sum() - 1), endpoint=True))
        tokens, padding = text["input_ids"], PAST - position
        present = model(torch.from_numpy(tokens[:, :position]), None, None)
        step = {
            "input_ids": tokens[:, position : position + 1],
            "attention_mask": (np.arange(PAST + 1) >= padding)[None].astype(np.int64),
            "position_ids": np.array([[position]], np.int64),
        }
        for entry in _cache_entries():
            step[f"past_{entry}"] = torch.nn.functional.pad(present[f"present_{entry}"], (0, 0, padding, 0)).numpy()
        steps.append(step)
    return steps


def _cache_entries() -> list[str]:
    return [f"{kind}_{i}" for i in range(LAYERS) for kind in _KINDS]


@torch.no_grad()
def _with_statistics(model: torch.nn.Module, name: str) -> torch.nn.Module:
    """Give each batch normalization the statistics of real images, so that activations neither vanish nor blow up.

    A positive bias keeps most units on. Without it a random network magnifies noise far more than a trained one.
    """
    model.eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.uniform_(0.5, 1.0)
            module.bias.normal_(1.0, 0.3)
            module.momentum = 1.0
            module.train()
    images = [image for sample in samples.load(name, "calibration") for image in sample.values()]
    model(torch.from_numpy(np.concatenate(images)))
    return model


def _efficientnet() -> torch.nn.Module:
    size = {"width_coefficient": 0.5, "depth_coefficient": 0.5, "hidden_dim": 640, "image_size": 128}
    model = hf.EfficientNetForImageClassification(hf.EfficientNetConfig(num_labels=100, **size))
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            module.reset_parameters()  # The library's own weights are so small that the norms' epsilon outweighs them.
    return model


def _wav2vec2() -> torch.nn.Module:
    convolutions = {"conv_dim": [64] * 7, "num_conv_pos_embeddings": 32, "num_conv_pos_embedding_groups": 4}
    return hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(initializer_range=0.05, **convolutions, **_TRANSFORMER, **EAGER))


def _clip() -> torch.nn.Module:
    # An end token of 2 selects the pooling of the published checkpoints, which is an ArgMax over the tokens.
    tokens = {"vocab_size": samples.CLIP_VOCABULARY, "bos_token_id": 0, "eos_token_id": 2}
    text, vision = _TRANSFORMER | tokens, _TRANSFORMER | {"image_size": 128, "patch_size": 32}
    return hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=vision, projection_dim=64, **EAGER))


def _load(name: str) -> tuple[torch.nn.Module, list[str]]:
    states, logits = ["last_hidden_state"], ["logits"]
    match name:
        case "detector":
            return _with_statistics(convnets.Detector(image_size=160), name), ["detections"]
        case "mobilenetv3":
            return _with_statistics(convnets.MobileNetV3(), name), logits
        case "efficientnet":
            return _with_statistics(_efficientnet(), name), logits
        case "wav2vec2_small":
            return with_noise(_wav2vec2()), logits
        case "clip":
            return with_noise(_clip()), ["logits_per_image", "text_embeds", "image_embeds"]
        case "t5_encoder":
            return hf.T5EncoderModel.from_pretrained("google-t5/t5-small", num_layers=LAYERS, **EAGER), states
        case "smollm2_step":
            return DecodingStep(), logits + [f"present_{entry}" for entry in _cache_entries()]
        case "bert":  # With the library's default attention, SDPA, where the others have the eager one.
            config = hf.BertConfig(initializer_range=0.05, **_TRANSFORMER)
            return with_noise(hf.BertModel(config)), [*states, "pooler_output"]
    raise KeyError(f"the zoo has no small family named {name}")


def export(name: str, out: Path) -> None:
    torch.manual_seed(0)
    model, outputs = _load(name)
    sample = samples.load(name, "calibration")[0]
    tensors = tuple(map(torch.from_numpy, sample.values()))
    options = {"dynamo": True, "external_data": False} if name in _BY_DYNAMO else {"dynamo": False, "opset_version": 17}
    if name == "bert":
        tensors = tuple(tensor.repeat(2, 1) for tensor in tensors)  # Dynamo takes a size of 1 for a constant.
        options["dynamic_shapes"] = (tuple({0: "batch", 1: "sequence"} for _ in tensors),)
    module = Positional(model, list(sample), outputs).eval()
    torch.onnx.export(module, tensors, out, input_names=list(sample), output_names=outputs, **options)
