"""Says what a video shows, second by second, with an ImageNet classifier from the Hugging Face hub.

    pip install ".[video,examples]"
    python examples/classify_video.py holiday.mp4

Frames go from the decoder to the model without leaving the device: resizing, cropping and normalising are part of
the decoder's own kernel.
"""

import argparse

import torch
from transformers import AutoModelForImageClassification

from torch_ocl.video import VideoDecoder, VideoError, transforms

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH_SIZE = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video")
    parser.add_argument("--model", default="microsoft/resnet-50", help="one that takes ImageNet's usual 224x224 input")
    parser.add_argument("--device", default="ocl")
    parser.add_argument("--every", type=float, default=1.0, metavar="SECONDS", help="time between classified frames")
    arguments = parser.parse_args()

    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)]
    try:
        decoder = VideoDecoder(arguments.video, device=arguments.device, transforms=steps)
    except (OSError, VideoError) as error:
        parser.error(str(error))
    model = AutoModelForImageClassification.from_pretrained(arguments.model).to(arguments.device).eval()
    labels = model.config.id2label

    step = max(1, round(arguments.every * decoder.metadata.average_fps))
    total, count = torch.zeros(len(labels)), 0
    for batch in decoder.iter_batches(BATCH_SIZE, step=step):
        with torch.no_grad():
            probabilities = model(batch.data).logits.softmax(dim=1).cpu()
        for seconds, row in zip(batch.pts_seconds, probabilities, strict=True):
            print(f"{seconds:8.2f} s  {row.max():4.0%}  {labels[int(row.argmax())]}")
        total, count = total + probabilities.sum(dim=0), count + len(batch)
    print("\nOver the whole video:")
    for share, label in zip(*(total / count).topk(3), strict=True):
        print(f"{share:16.0%}  {labels[int(label)]}")


if __name__ == "__main__":
    main()
