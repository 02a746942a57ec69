"""What we patch, why, and for which versions. A patch changes nothing for other devices."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch_ocl.compat import attention, bitsandbytes, data_parallel, gguf_layers, hugging_face, pytorch


class Patch(NamedTuple):
    target: str  # "module:attribute"; a version that lacks it is left alone
    versions: str  # in which we have seen the need
    why: str
    change: Callable[[Any], Any]  # given the target, returns its replacement, or None having used it as a hook
    is_imported_by_name: bool = False


PATCHES = (
    Patch(
        "torch.autograd.variable:Variable._execution_engine",
        "torch 2.11 to 2.16",
        "the engine makes its device threads in the first backward pass, and asserts on a device that came later",
        pytorch.on_the_calling_thread,
    ),
    Patch(
        "torch._tensor_str:_Formatter.__init__",
        "torch 2.11 to 2.16",
        "printing picks a number format with a dozen ops in float64, which would build kernels or fall back",
        pytorch.format_on_the_host,
    ),
    Patch(
        "torch:UntypedStorage._byteswap",
        "torch 2.11 to 2.16",
        "it takes any storage's pointer for host memory",
        pytorch.swap_bytes_on_the_host,
    ),
    Patch(
        "torch:_C.PyTorchFileWriter.write_record",
        "torch 2.11 to 2.16",
        "it takes any storage's pointer for host memory",
        pytorch.write_from_the_host,
    ),
    Patch(
        "torch.cuda:_lazy_call",
        "torch 2.11 to 2.16, built for CUDA or ROCm",
        "`pin_memory=True` takes CUDA's pinned memory wherever there is a card, and our transfers cannot use that",
        pytorch.pin_memory_until_cuda_starts,
    ),
    Patch(
        "torch:_TorchCompileInductorWrapper.__call__",
        "torch 2.11 to 2.16",
        "a graph on ocl needs our own decompositions and settings, and Inductor's serve every device",
        pytorch.divert_inductor,
    ),
    Patch(
        "torch._inductor.graph:fallback_node_due_to_unsupported_type",
        "torch 2.11 to 2.16",
        "Inductor's own mark for an eager op would enter it in the table of lowerings, for every device",
        pytorch.run_marked_ops_eagerly,
    ),
    Patch(
        "torch:_C._conv_determine_backend_memory_format",
        "torch 2.11 to 2.16",
        "tracing would take our convolutions' results for contiguous, and have each channels-last one copied",
        pytorch.predict_channels_last,
    ),
    Patch(
        "torch._dynamo.trace_rules:add",
        "torch 2.11 to 2.16",
        "Dynamo skips `torch.cuda`'s seeding functions by their folder, and would fail inside ours",
        pytorch.keep_generators_untraced,
    ),
    Patch(
        "torch._subclasses.fake_impls:register_op_impl",
        "torch 2.11 to 2.16",
        "tracing would choose unfused attention, and the fused op's meta function describes another device's results",
        attention.trace_as_eager,
    ),
    Patch(
        "torch._ops:_HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS",
        "torch 2.11 to 2.16",
        "`cond`, compiled checkpoints and other higher-order ops raise under any autocast that they do not list",
        pytorch.pass_autocast_through,
    ),
    Patch(
        "torch.nested._internal.ops:jagged_scaled_dot_product_attention",
        "torch 2.11 to 2.16",
        "it knows only CUDA's fused kernels, and a formula in strided nested tensors that cannot be causal",
        attention.pad_jagged,
    ),
    Patch(
        "torch._higher_order_ops.flex_attention:flex_attention",
        "torch 2.11 to 2.13",
        "it follows only CUDA's and the CPU's autocast",
        attention.autocast_flex,
    ),
    Patch(
        "torch.nn.attention.flex_attention:_validate_device",
        "torch 2.11 to 2.13",
        "it has a closed list of devices",
        attention.allow_flex,
    ),
    Patch(
        "torch.nn.attention.flex_attention:_apply_kernel_options",
        "torch 2.13 to 2.16",
        "asking for one of CUDA's back ends would change the unit in which the logsumexp is read",
        attention.ignore_flex_backend,
    ),
    Patch(
        "torch._dynamo.backends.registry:register_backend",
        "torch 2.11 to 2.16",
        '`backend="ocl"` must be known without importing Dynamo, which takes seconds',
        pytorch.register_compiler,
    ),
    Patch(
        "torch.nn:DataParallel.__init__",
        "torch 2.11 to 2.16",
        "it moves the model to CUDA wherever there is a card",
        data_parallel.keep_on_device,
    ),
    Patch(
        "torch.nn:DataParallel.forward",
        "torch 2.11 to 2.16",
        "PyTorch can scatter and gather only on CUDA",
        data_parallel.use_one_device,
    ),
    Patch(
        "torch.distributed:Backend",
        "torch 2.11 to 2.16",
        "Gloo lists the devices that it serves",
        pytorch.offer_gloo,
    ),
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
