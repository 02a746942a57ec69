"""A checkpoint in Whisper's format with random weights, and a sound for it."""

import numpy as np
import torch

DIMENSIONS = {"n_mels": 80, "n_audio_ctx": 1500, "n_audio_state": 32, "n_audio_head": 1, "n_audio_layer": 1}
DIMENSIONS |= {"n_vocab": 51865, "n_text_ctx": 24, "n_text_state": 32, "n_text_head": 1, "n_text_layer": 2}
SOUND = (np.sin(np.arange(16000) ** 1.5 / 300) * 8000).astype(np.int16)
OPTIONS = {"temperature": 0.0, "word_timestamps": True, "condition_on_previous_text": False}


def write_checkpoint(path):
    from whisper.model import ModelDimensions, Whisper

    generator = torch.Generator().manual_seed(0)
    weights = Whisper(ModelDimensions(**DIMENSIONS)).state_dict()
    for name, weight in weights.items():
        if weight.ndim > 1:
            weight.normal_(0, 1 if "embedding" in name else 2 * weight[0].numel() ** -0.5, generator=generator)
        else:
            weight.fill_("ln" in name and name.endswith("weight"))
    torch.save({"dims": DIMENSIONS, "model_state_dict": {name: w.half() for name, w in weights.items()}}, path)
    return str(path)


def transcribe(model, **options):
    return model.transcribe(SOUND.astype(np.float32) / 32768, **OPTIONS | options)


def words(result):
    return [(word["word"], word["start"], word["end"]) for segment in result["segments"] for word in segment["words"]]
