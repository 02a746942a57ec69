"""A training step of thirty architectures that nothing was tuned for. Needs torchvision and transformers.

cuDNN's benchmark mode is off, as it is by default, since its search takes up to half a minute for each case.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from harness import Case, main
from models import Model, training, vision

PICTURES = ["alexnet", "vgg16_bn", "densenet121", "efficientnet_b0", "efficientnet_v2_s", "convnext_tiny", "swin_t"]
PICTURES += ["maxvit_t", "regnet_y_1_6gf", "resnext50_32x4d", "shufflenet_v2_x1_0", "mnasnet1_0"]
DECODER = {"hidden_size": 1024, "num_hidden_layers": 8, "num_attention_heads": 16, "vocab_size": 32000}
GATED = DECODER | {"intermediate_size": 2816, "num_key_value_heads": 4, "pad_token_id": 0}
TEXT: dict[str, dict[str, Any]] = {
    "T5ForConditionalGeneration": {"decoder_start_token_id": 0},
    "BartForConditionalGeneration": {"encoder_layers": 4, "decoder_layers": 4},
    "AlbertForMaskedLM": {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072},
    "DebertaV2ForMaskedLM": DECODER | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    "ModernBertForMaskedLM": {},
    "OPTForCausalLM": {},
    "BloomForCausalLM": DECODER,
    "GPTNeoXForCausalLM": DECODER | {"intermediate_size": 4096},
    "Qwen3ForCausalLM": GATED,
    "Gemma2ForCausalLM": GATED,
    "MixtralForCausalLM": GATED | {"num_hidden_layers": 4},
}


class Classifier(torch.nn.Module):
    """Averages a network's features over their positions, and scores a thousand classes."""

    def __init__(self, network: torch.nn.Module, features: Callable[[Any], torch.Tensor], width: int) -> None:
        super().__init__()
        self.network, self.features, self.head = network, features, torch.nn.Linear(width, 1000)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(self.network(inputs)).flatten(1, -2).mean(1))


def transformer(name: str, **options: Any) -> torch.nn.Module:
    import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**options))


def whisper() -> torch.nn.Module:
    sizes = {"d_model": 512, "encoder_layers": 6, "encoder_attention_heads": 8, "decoder_attention_heads": 8}
    return Classifier(transformer("WhisperModel", **sizes).get_submodule("encoder"), lambda found: found[0], 512)


def wav2vec() -> torch.nn.Module:
    network = transformer("Wav2Vec2Model", layerdrop=0.0, mask_time_prob=0.0)
    return Classifier(network, lambda found: found[0], 768)


def segformer() -> torch.nn.Module:
    return Classifier(
        transformer("SegformerForSemanticSegmentation", num_labels=21), lambda found: found[0].movedim(1, -1), 21
    )


def from_torchvision(name: str, **options: Any) -> torch.nn.Module:
    import torchvision

    return torchvision.models.get_model(name, **options)


def deeplab() -> torch.nn.Module:
    network = from_torchvision("deeplabv3_resnet50", weights_backbone=None)
    return Classifier(network, lambda found: found["out"].movedim(1, -1), 21)


def lstm() -> torch.nn.Module:
    return Classifier(torch.nn.LSTM(80, 512, 3, batch_first=True, bidirectional=True), lambda found: found[0], 1024)


def models() -> Iterator[tuple[str, Model]]:
    for name in PICTURES:
        yield name, Model(vision(name), 32, uses_sgd=True)
    for name, options in TEXT.items():
        yield name.split("For")[0], Model(partial(transformer, name, **options), 8, 512)
    yield "Whisper's encoder", Model(whisper, 8, shape=(80, 3000))
    yield "wav2vec 2.0", Model(wav2vec, 8, shape=(80_000,))
    yield "bidirectional LSTM", Model(lstm, 32, shape=(300, 80))
    yield "SegFormer", Model(segformer, 8, shape=(3, 512, 512))
    yield "DeepLabV3", Model(deeplab, 8, shape=(3, 384, 384))
    for name in ("r2plus1d_18", "swin3d_t"):
        yield name, Model(partial(from_torchvision, name, num_classes=1000), 8, shape=(3, 16, 112, 112))


def cases() -> Iterator[Case]:
    for name, model in models():
        # Experts get other numbers of tokens in each step, and each new number is planned once.
        case = partial(Case, f"{name} step", cudnn_benchmark=False, warm_ups=50 if name == "Mixtral" else 0)
        yield case(training(model), "fp32")
        yield case(training(model, autocast=True), "bf16")


if __name__ == "__main__":
    main(list(cases()))
