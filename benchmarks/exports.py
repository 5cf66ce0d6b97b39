"""Export the zoo's PyTorch models: `_ts` by TorchScript with a free batch, `_dyn` by dynamo with fixed sizes."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
import transformers as hf

EAGER = {"attn_implementation": "eager"}


class Positional(torch.nn.Module):
    """A transformers model that takes and returns plain tensors."""

    def __init__(self, model: torch.nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


class CachedT5Decoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.t5 = hf.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small", **EAGER)

    def forward(self, input_ids, encoder_states, encoder_attention_mask, **past):  # type: ignore[no-untyped-def]
        cache = hf.DynamicCache()
        for i in range(len(past) // 2):
            cache.update(past[f"past_key_{i}"], past[f"past_value_{i}"], i)
        states = self.t5.decoder(
            input_ids=input_ids,
            encoder_hidden_states=encoder_states,
            encoder_attention_mask=encoder_attention_mask,
            past_key_values=hf.EncoderDecoderCache(cache, hf.DynamicCache()),
            use_cache=True,
        ).last_hidden_state
        result = {"logits": self.t5.lm_head(states * self.t5.model_dim**-0.5)}
        for i, layer in enumerate(cache.layers):
            result |= {f"present_key_{i}": layer.keys, f"present_value_{i}": layer.values}
        return result


class Detector(torch.nn.Module):
    """DETR on a small backbone, with boxes in pixels joined to the scores as YOLO exports do."""

    def __init__(self) -> None:
        super().__init__()
        backbone = hf.ResNetConfig(depths=[1, 1, 1, 1], hidden_sizes=[64, 128, 256, 512], out_features=["stage4"])
        config = hf.DetrConfig(backbone_config=backbone, encoder_layers=2, decoder_layers=2, num_labels=10, **EAGER)
        self.detr = with_noise(hf.DetrForObjectDetection(config))

    def forward(self, pixel_values: torch.Tensor) -> dict[str, torch.Tensor]:
        result = self.detr(pixel_values)
        return {"detections": torch.cat([result.pred_boxes * 640, result.logits.sigmoid()], dim=-1)}


def with_noise(model: torch.nn.Module) -> torch.nn.Module:
    """Fresh biases are all 0 and norm weights all 1, which would let an optimizer drop them."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.05 * torch.randn_like(parameter)
    return model


def _load(family: str) -> tuple[torch.nn.Module, list[str]]:
    states, logits = ["last_hidden_state"], ["logits"]
    match family:
        case "resnet50":
            return hf.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), logits
        case "distilbert":
            name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
            return hf.AutoModelForSequenceClassification.from_pretrained(name, **EAGER), logits
        case "distilgpt2":
            return hf.AutoModel.from_pretrained("distilbert/distilgpt2", use_cache=False, **EAGER), states
        case "whisper_enc":
            return hf.WhisperModel.from_pretrained("openai/whisper-tiny", **EAGER).encoder, states
        case "convnext":
            return with_noise(hf.ConvNextModel(hf.ConvNextConfig())), states
        case "swin":
            return with_noise(hf.SwinModel(hf.SwinConfig(**EAGER))), states
        case "vit":
            return hf.AutoModel.from_pretrained("facebook/dinov2-small", **EAGER), states
        case "wav2vec2":
            return hf.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h", **EAGER), logits
        case "detr":
            return Detector(), ["detections"]
        case "t5_decoder":
            return CachedT5Decoder(), logits + [f"present_{kind}_{i}" for i in range(6) for kind in ("key", "value")]
    raise KeyError(f"the zoo has no export named {family}")


def _free_axes(name: str) -> dict[int, str]:
    if name.startswith(("past_", "present_")):
        return {0: "batch", 2: name.split("_")[0]}
    return {0: "batch", 1: "source"} if name.startswith("encoder_") else {0: "batch"}


def export(name: str, sample: dict[str, np.ndarray], out: Path) -> None:
    family, exporter = name.rsplit("_", 1)
    torch.manual_seed(0)
    model, outputs = _load(family)
    inputs = list(sample)
    free = {value: _free_axes(value) for value in inputs + outputs}
    options = {"dynamo": True} if exporter == "dyn" else {"dynamo": False, "opset_version": 17, "dynamic_axes": free}
    tensors = tuple(map(torch.from_numpy, sample.values()))
    module = Positional(model, inputs, outputs).eval()
    torch.onnx.export(module, tensors, out, input_names=inputs, output_names=outputs, **options)
