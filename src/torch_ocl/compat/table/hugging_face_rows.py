"""The patches of Hugging Face's libraries and bitsandbytes."""

from torch_ocl.compat import bitsandbytes, gguf_layers, hugging_face
from torch_ocl.compat.table.patch import Patch

ROWS = (
    Patch(
        "safetensors:safe_open",
        "safetensors 0.8",
        "it has a closed list of devices, and peft asks it for the accelerator even to load a model on the CPU",
        hugging_face.open_onto_device,
        is_imported_by_name=True,
    ),
    Patch(
        "transformers.generation.utils:GenerationMixin._valid_auto_compile_criteria",
        "transformers 5.17 to 5.27",
        "`generate` compiles its decoding step only on a closed list of devices",
        hugging_face.compile_decoding,
    ),
    Patch(
        "transformers.generation.utils:DeferredStopCheck",
        "transformers 5.17 to 5.27",
        "except on a closed list of devices, `generate` waits for each token before it enqueues the next step",
        hugging_face.defer_stopping,
    ),
    Patch(
        "transformers.utils.import_utils:is_cuda_stream_capturing",
        "transformers 5.17 to 5.27",
        "it reads masks on the host to simplify them, unless it knows that a graph is being captured",
        hugging_face.notice_captures,
        is_imported_by_name=True,
    ),
    Patch(
        "transformers.quantizers.quantizer_gguf:GgufHfQuantizer",
        "transformers 5.17 to 5.27",
        "it expands a GGUF file's weights unless the hub has kernels for the device",
        gguf_layers.keep_packed,
    ),
    Patch(
        "diffusers.quantizers.gguf.utils:GGUFLinear.forward",
        "diffusers 0.43",
        "except on CUDA, it expands the weight with a dozen ops in every call",
        gguf_layers.multiply_packed,
    ),
    Patch(
        "diffusers.utils.torch_utils:maybe_adjust_dtype_for_device",
        "diffusers 0.43",
        "it computes rotary tables in float64, except on a closed list of devices that lack it",
        hugging_face.avoid_missing_float64,
        is_imported_by_name=True,
    ),
    Patch(
        "kernels:kernelize",
        "kernels 0.19, under transformers 5.27",
        "transformers looks for downloadable kernels as it loads a model, and raises on a device that has none",
        hugging_face.skip_hub_kernels,
        is_imported_by_name=True,
    ),
    Patch(
        "bitsandbytes:supported_torch_devices",
        "bitsandbytes 0.51",
        "its entry point does not reach us where it was imported first, or where torch-ocl is not installed",
        bitsandbytes.register,
    ),
    Patch(
        "bitsandbytes.autograd._functions:MatMul4Bit.backward",
        "bitsandbytes 0.51",
        "it expands the whole weight",
        bitsandbytes.keep_4bit_packed,
    ),
    Patch(
        "bitsandbytes.autograd._functions:MatMul8bitLt.backward",
        "bitsandbytes 0.51",
        "it expands the whole weight",
        bitsandbytes.keep_int8_packed,
    ),
)
