"""Video decode speed beside a peer, on 1080p H.264.

    python benchmarks/video.py torchcodec    # needs torchcodec, and FFmpeg's shared libraries
    python benchmarks/video.py cuda          # needs a CUDA build of torch; the peer is PyAV plus CUDA's interpolate

Every timing covers opening the file and waiting for the device. Both sides get the same cores and are timed at each
of the same thread settings, and each side's best setting counts.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import av
import platformdirs
import torch
from av.video.reformatter import VideoReformatter

SIZE = (224, 224)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH = 32
PATTERN_FRAMES = 120
TARGETS = {"sequential": 0.9, "resized to 224x224": 1.5, "10 random frames": 1.3, "normalised batches": 2.0}

Workload = Callable[[], int]
"""Runs once and returns the number of frames."""


def make_clip(frames: int) -> Path:
    """A looped test pattern with grain, at 30 fps and 6 Mb/s, with a keyframe every 2 s and x264's usual B-frames."""
    path = platformdirs.user_cache_path("torch-ocl") / f"benchmark-1080p-{frames}.mp4"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}")
    pattern = f"testsrc2=size=1920x1080:rate=30,noise=alls=6:allf=t,trim=end_frame={PATTERN_FRAMES}"
    with av.open(pattern, format="lavfi") as source, av.open(str(unfinished), "w", "mp4") as output:
        stream = output.add_stream("libx264", 30, {"preset": "veryfast", "g": "60", "b": "6M"})
        context = stream.codec_context
        context.width, context.height, context.thread_type = 1920, 1080, "AUTO"
        packets = []
        for frame in source.decode(video=0):
            frame.pict_type = av.video.frame.PictureType.NONE
            packets += stream.encode(frame)
        packets += stream.encode(None)
        for shift in range(0, frames, PATTERN_FRAMES):
            for packet in packets:
                repeat = av.Packet(bytes(packet))
                repeat.stream, repeat.time_base, repeat.is_keyframe = stream, packet.time_base, packet.is_keyframe
                repeat.pts, repeat.dts, repeat.duration = packet.pts + shift, packet.dts + shift, 1
                output.mux(repeat)
    return unfinished.replace(path)


def measure(workloads: dict[Any, Workload], repeats: int) -> dict[Any, dict[str, float]]:
    """Medians after one warm-up. Workloads take turns, so that a change in the machine's load hits them all."""
    runs: dict[Any, list[tuple[float, float]]] = {name: [] for name in workloads}
    for _ in range(repeats + 1):
        for name, workload in workloads.items():
            wall, cpu = time.perf_counter(), time.process_time()
            frames = workload()
            runs[name].append((frames / (time.perf_counter() - wall), 1e3 * (time.process_time() - cpu) / frames))
    return {
        name: dict(zip(("fps", "cpu_ms"), map(statistics.median, zip(*timings[1:], strict=True)), strict=True))
        for name, timings in runs.items()
    }


def read(open_decoder: Callable[..., Any], resize: Any, wait: Callable[[], None], workload: str) -> int:
    """The same calls for either library."""
    if workload == "sequential":
        decoder = open_decoder()
        count = sum(1 for _ in decoder)
    elif workload == "resized to 224x224":
        count = len(open_decoder(transforms=[resize(SIZE)])[:])
    else:
        decoder = open_decoder()
        count = len(decoder.get_frames_at(random.Random(0).sample(range(len(decoder)), 10)))
    wait()
    return count


def against_torchcodec(path: Path, arguments: argparse.Namespace) -> list[dict[str, Any]]:
    import torchcodec

    from torch_ocl import video

    rows = []
    for workload in list(TARGETS)[:3]:
        workloads = {}
        for threads in sorted({1, arguments.threads}):
            theirs = partial(torchcodec.decoders.VideoDecoder, path, num_ffmpeg_threads=threads)
            ours = partial(video.VideoDecoder, path, num_ffmpeg_threads=threads, device="ocl", backend="software")
            workloads["torchcodec", threads] = partial(read, theirs, torchcodec.transforms.Resize, bool, workload)
            workloads["software", threads] = partial(
                read, ours, video.transforms.Resize, torch.accelerator.synchronize, workload
            )
        rows += _rows(workload, measure(workloads, arguments.repeats), peer="torchcodec")
    return rows


def pyav_batches(path: Path, ffmpeg_threads: int, threads: int) -> int:
    mean, std = (torch.tensor(values, device="cuda").view(3, 1, 1) for values in (MEAN, STD))

    def finish(frames: list[torch.Tensor]) -> int:
        batch = torch.stack(frames).permute(0, 3, 1, 2).float()
        batch = torch.nn.functional.interpolate(batch, SIZE, mode="bilinear", antialias=True)
        return len((batch / 255 - mean) / std)

    count, frames, reformatter = 0, [], VideoReformatter()
    with av.open(str(path)) as container:
        context = container.streams.video[0].codec_context
        context.thread_type, context.thread_count = "AUTO", ffmpeg_threads
        for frame in container.decode(video=0):
            rgb = reformatter.reformat(frame, format="rgb24", threads=threads).to_ndarray()
            frames.append(torch.from_numpy(rgb).cuda())
            if len(frames) == BATCH:
                count, frames = count + finish(frames), []
    count += finish(frames) if frames else 0
    torch.cuda.synchronize()
    return count


def cuda_peer(path: Path, arguments: argparse.Namespace) -> list[Any]:
    workloads = {
        converters: partial(pyav_batches, path, arguments.threads, converters) for converters in {1, arguments.threads}
    }
    return [max(measure(workloads, arguments.repeats).values(), key=lambda timing: timing["fps"])]


def against_cuda(path: Path, arguments: argparse.Namespace) -> list[dict[str, Any]]:
    # CUDA gets a process that has never imported torch_ocl.
    command = [sys.executable, __file__, "cuda-peer", "--json", f"--video={path}"]
    command += [f"--threads={arguments.threads}", f"--repeats={arguments.repeats}"]
    peer = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)[0]

    from torch_ocl import video

    def batches(backend: str, ffmpeg_threads: int) -> int:
        transforms = [video.transforms.Resize(SIZE), video.transforms.Normalize(MEAN, STD)]
        decoder = video.VideoDecoder(
            path, device="ocl", backend=backend, transforms=transforms, num_ffmpeg_threads=ffmpeg_threads
        )
        count = sum(len(batch) for batch in decoder.iter_batches(BATCH))
        torch.accelerator.synchronize()
        if decoder.cpu_fallback:
            raise SystemExit(str(decoder.cpu_fallback))
        return count

    available = [name for name, reason in video.list_backends("ocl").items() if reason is None]
    settings = {(name, 1) for name in available} | {("software", arguments.threads)}
    timings = measure({setting: partial(batches, *setting) for setting in sorted(settings)}, arguments.repeats)
    return _rows("normalised batches", {("PyAV + CUDA", arguments.threads): peer, **timings}, peer="PyAV + CUDA")


def _rows(workload: str, timings: dict[Any, dict[str, float]], peer: str) -> list[dict[str, Any]]:
    best_peer = max(timing["fps"] for (name, _), timing in timings.items() if name == peer)
    return [
        {"workload": workload, "decoder": name, "ffmpeg_threads": threads, **timing}
        | ({} if name == peer else {"ratio": timing["fps"] / best_peer, "target": TARGETS[workload]})
        for (name, threads), timing in timings.items()
    ]


def show(rows: list[dict[str, Any]], title: str) -> None:
    from rich.console import Console
    from rich.table import Table

    columns = ("workload", "decoder", "FFmpeg threads", "frames/s", "CPU ms/frame", "to peer's best", "target")
    table = Table(*columns, title=title)
    for row in rows:
        verdict = (f"{row['ratio']:.2f}x", f"{row['target']}x") if "ratio" in row else ()
        figures = (str(row["ffmpeg_threads"]), f"{row['fps']:.1f}", f"{row['cpu_ms']:.2f}")
        table.add_row(row["workload"], row["decoder"], *figures, *verdict)
    Console(width=120).print(table)


def main() -> None:
    peers = {"torchcodec": against_torchcodec, "cuda": against_cuda, "cuda-peer": cuda_peer}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", choices=peers, metavar="{torchcodec,cuda}")
    parser.add_argument("--video", type=Path, help="a file of your own, in place of the generated clip")
    parser.add_argument("--frames", type=int, help="the generated clip's length (240; 1800 beside CUDA)")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    path = arguments.video or make_clip(arguments.frames or (240 if arguments.peer == "torchcodec" else 1800))
    rows = peers[arguments.peer](path, arguments)
    if arguments.json:
        print(json.dumps(rows))
    else:
        show(rows, f"{path.name}, {arguments.threads} threads, {torch.get_device_module('ocl').get_device_name()}")


if __name__ == "__main__":
    main()
