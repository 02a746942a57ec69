"""The patches of Hugging Face's libraries and bitsandbytes."""

from torch_ocl.compat import bitsandbytes, datasets_video, gguf_layers, hugging_face, placement, training
from torch_ocl.compat.table.patch import Patch

_CHOOSING_A_DEVICE = (
    Patch(
        "transformers.pipelines.base:Pipeline.__init__",
        "transformers 5.27",
        "it takes no device, or a number, for the first in a closed list, and else for the CPU",
        placement.place_pipeline,
    ),
    Patch(
        "sentence_transformers.util.environment:get_device_name",
        "sentence-transformers 6.3",
        "it has a closed list of devices",
        placement.name_our_gpu,
        is_imported_by_name=True,
    ),
    Patch(
        "peft.utils.other:infer_device",
        "peft 0.22",
        "it takes ocl even where that is the CPU, and CUDA before it",
        placement.infer_only_a_gpu,
        is_imported_by_name=True,
    ),
    Patch(
        "accelerate.utils.modeling:get_max_memory",
        "accelerate 1.16",
        '`device_map="auto"` would give an equal share of the model to an ocl device that is the CPU',
        placement.budget_gpus_only,
        is_imported_by_name=True,
    ),
    *(
        Patch(
            f"transformers.quantizers.quantizer_bnb_{bits}bit:Bnb{bits}BitHfQuantizer.update_device_map",
            "transformers 5.27",
            "it has a closed list of devices",
            placement.quantise_on_our_gpu,
        )
        for bits in (4, 8)
    ),
    *(
        Patch(
            f"diffusers.quantizers.bitsandbytes.bnb_quantizer:BnB{bits}BitDiffusersQuantizer",
            "diffusers 0.43",
            "it raises unless it finds a GPU of a closed list",
            placement.quantise_diffusers,
        )
        for bits in (4, 8)
    ),
)

_TRAINING = (
    Patch(
        "accelerate.state:PartialState",
        "accelerate 1.15 and 1.16",
        "it takes CUDA first, or ocl even where that is the CPU, and under torchrun each process would train alone",
        training.choose_device,
    ),
    Patch(
        "transformers.training_args:TrainingArguments._setup_devices",
        "transformers 5.27",
        "it picks from a closed list of devices, while Accelerate puts the model and the batches on ocl",
        training.follow_accelerate,
    ),
    Patch(
        "transformers.training_args:is_torch_bf16_gpu_available",
        "transformers 5.27",
        "`bf16=True` is refused except on a closed list of devices",
        training.allow_bf16,
    ),
    Patch(
        "transformers.trainer:Trainer",
        "transformers 5.27",
        "a checkpoint holds the generators of a closed list of devices, so dropout would differ after resuming",
        training.checkpoint_generator,
    ),
    Patch(
        "sentence_transformers.base.losses.gradcache:set_device_states",
        "sentence-transformers 6.3",
        "the cached losses would give our generator's state to CUDA's, to repeat their dropout",
        training.restore_on_ocl,
    ),
)

_VIDEO = (
    Patch(
        "datasets.features.video:Video",
        "datasets 5.2",
        "it decodes only with torchcodec, which has no ocl",
        datasets_video.decode_with_ours,
    ),
    Patch(
        "datasets.features.features:_cast_to_python_objects",
        "datasets 5.2",
        "`map` can write back only torchcodec's decoders",
        datasets_video.store_encoded,
    ),
    *(
        Patch(
            f"datasets.formatting.{formatter}._tensorize",
            "datasets 5.2",
            "it would take any decoder but torchcodec's for a sequence of numbers",
            datasets_video.leave_undecoded,
        )
        for formatter in ("torch_formatter:TorchFormatter", "np_formatter:NumpyFormatter")
    ),
)

ROWS = (
    *_CHOOSING_A_DEVICE,
    *_TRAINING,
    *_VIDEO,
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
        "transformers.cache_utils:torch.cuda.default_stream",
        "transformers 5.27",
        "the offloaded cache asks `torch.cuda` for any device's stream",
        hugging_face.give_our_default_stream,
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
