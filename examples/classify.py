"""Names what a picture shows, with ResNet-50. Needs `pip install ".[examples]"`."""

import argparse

import torch
from PIL import Image, ImageOps
from transformers import AutoImageProcessor, AutoModelForImageClassification

import torch_ocl  # noqa: F401

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture")
parser.add_argument("--model", default="microsoft/resnet-50", help="a name on Hugging Face, or a folder")
parser.add_argument("--device", default="ocl")
arguments = parser.parse_args()

try:
    picture = ImageOps.exif_transpose(Image.open(arguments.picture)).convert("RGB")
except OSError as error:
    parser.exit(2, f"cannot read the picture: {error}\n")

pixels = AutoImageProcessor.from_pretrained(arguments.model)(picture, return_tensors="pt").pixel_values
model = AutoModelForImageClassification.from_pretrained(arguments.model).to(arguments.device)
with torch.inference_mode():
    best = model(pixels.to(arguments.device)).logits[0].softmax(0).topk(5)
for probability, index in zip(best.values.tolist(), best.indices.tolist(), strict=True):
    print(f"{probability:6.1%}  {model.config.id2label[index]}")
