"""Gives the `Video` feature of Hugging Face's datasets our decoder. The table gives the reasons."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from torch_ocl.compat.hugging_face import is_ocl


def _is_ours(value: Any) -> bool:
    video = sys.modules.get("torch_ocl.video")  # importing it needs PyAV
    return isinstance(value, getattr(video, "VideoDecoder", ()))


def decode_with_ours(feature_class: Any) -> None:
    """For ocl, and for any device where torchcodec is not installed."""
    from datasets import config

    decode, encode = feature_class.decode_example, feature_class.encode_example

    @functools.wraps(decode)
    def decode_example(feature: Any, value: Any, token_per_repo_id: dict[str, Any] | None = None) -> Any:
        if not feature.decode or config.TORCHCODEC_AVAILABLE and not is_ocl(feature.device):
            return decode(feature, value, token_per_repo_id)
        if not isinstance(value, dict | str):  # decoded already
            return value
        from torch_ocl.video import VideoDecoder

        path, content = (value, None) if isinstance(value, str) else (value["path"], value["bytes"])
        names = ("stream_index", "dimension_order", "num_ffmpeg_threads", "device", "seek_mode")
        source = _opened(path, token_per_repo_id or {}) if content is None else content
        video: Any = VideoDecoder(source, **{name: getattr(feature, name) for name in names})
        video._hf_encoded, video.metadata.path = {"path": path, "bytes": content}, path
        return video

    @functools.wraps(encode)
    def encode_example(feature: Any, value: Any) -> Any:
        return _encoded(value) if _is_ours(value) else encode(feature, value)

    feature_class.decode_example, feature_class.encode_example = decode_example, encode_example


def _opened(path: str | None, tokens: dict[str, Any]) -> Any:
    """A path on the hub or inside an archive becomes a file object."""
    from datasets import DownloadConfig, config
    from datasets.utils.file_utils import is_local_path, xopen
    from datasets.utils.py_utils import string_to_dict

    if path is None:
        raise ValueError("A video needs a 'path' or 'bytes', but both are None")
    if is_local_path(path):
        return path
    address = path.rpartition("::")[2]
    patterns = (config.HUB_DATASETS_URL, config.HUB_DATASETS_HFFS_URL)
    on_hub = string_to_dict(address, patterns[0] if address.startswith(config.HF_ENDPOINT) else patterns[1])
    return xopen(path, "rb", download_config=DownloadConfig(token=tokens.get(on_hub["repo_id"]) if on_hub else None))


def _encoded(video: Any) -> dict[str, Any]:
    if not hasattr(video, "_hf_encoded"):
        raise TypeError("A dataset can store only a VideoDecoder that it made. Give it the video's path or bytes.")
    return video._hf_encoded


def store_encoded(cast: Callable[..., tuple[Any, bool]]) -> Callable[..., tuple[Any, bool]]:
    @functools.wraps(cast)
    def cast_decoders_too(value: Any, *arguments: Any, **options: Any) -> tuple[Any, bool]:
        return (_encoded(value), True) if _is_ours(value) else cast(value, *arguments, **options)

    return cast_decoders_too


def leave_undecoded(tensorize: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return functools.wraps(tensorize)(
        lambda formatter, value: value if _is_ours(value) else tensorize(formatter, value)
    )
