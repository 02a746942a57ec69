"""The patches of other applications."""

from torch_ocl.compat import comfyui, cuda_kernels, ultralytics, whisper
from torch_ocl.compat.table.patch import Patch

ROWS = (
    Patch(
        "whisper:load_model",
        "openai-whisper 20250625",
        "given no device, it takes CUDA or the CPU",
        whisper.load_onto_gpu,
        is_imported_by_name=True,
    ),
    Patch(
        "whisper.transcribe:cli",
        "openai-whisper 20250625",
        "its command names CUDA or the CPU where the user named no device",
        whisper.default_to_gpu,
        is_imported_by_name=True,
    ),
    Patch(
        "whisper.timing:dtw",
        "openai-whisper 20250625",
        "timing words takes float64 on the device, and Triton wherever a tensor `is_cuda`",
        whisper.align_without_triton,
    ),
    Patch(
        "ultralytics.utils.torch_utils:select_device",
        "Ultralytics 8.4",
        'it takes "ocl" for a bad CUDA index, and given no device takes CUDA or the CPU',
        ultralytics.select_ocl,
        is_imported_by_name=True,
    ),
    Patch(
        "ultralytics.nn.autobackend:AutoBackend.__init__",
        "Ultralytics 8.4",
        "it would hand ocl to the runtimes of exported models, such as TensorRT",
        ultralytics.leave_exported_models,
    ),
    Patch(
        "ultralytics.utils.torch_utils:autocast",
        "Ultralytics 8.4",
        "it refuses bfloat16 except on CUDA, and one exact sum switches off only CUDA's autocast",
        ultralytics.autocast_on_ocl,
        is_imported_by_name=True,
    ),
    Patch(
        "ultralytics.engine.trainer:BaseTrainer._setup_train",
        "Ultralytics 8.4",
        "it makes CUDA's GradScaler, which switches itself off, so small float16 gradients would vanish",
        ultralytics.scale_gradients,
    ),
    Patch(
        "ultralytics.utils.nms:non_max_suppression",
        "Ultralytics 8.4",
        "after two seconds it drops the rest of a batch's boxes, and a first call spends longer building kernels",
        ultralytics.keep_every_image,
        is_imported_by_name=True,
    ),
    Patch(
        "ultralytics.utils.ops:Profile.__init__",
        "Ultralytics 8.4",
        "its timer waits only for a closed list of devices, and would report the time to enqueue",
        ultralytics.wait_for_the_device,
    ),
    Patch(
        "comfy.model_management:get_torch_device",
        "ComfyUI 0.3.64",
        "it chooses dtypes, attention and the text encoder's device from the card's maker and CUDA's capability",
        comfyui.answer_for_ocl,
    ),
    Patch(
        "comfy.ops:manual_cast.Linear.forward",
        "ComfyUI 0.3.64, with ComfyUI-GGUF",
        "it expands a GGUF weight with a dozen ops in every call",
        comfyui.multiply_packed,
    ),
    Patch(
        "triton.runtime.jit:JITFunction.run",
        "Triton 3.9",
        "it would look for a driver, and with one would take our tensors' pointers for CUDA's",
        cuda_kernels.refuse_our_tensors,
    ),
    Patch(
        "triton.runtime.autotuner:Autotuner.run",
        "Triton 3.9",
        "it would look for a driver before it launches",
        cuda_kernels.refuse_our_tensors,
    ),
    Patch(
        "torch.utils.cpp_extension:_join_cuda_home",
        "torch 2.11 to 2.16",
        "it would send the user to install a toolkit whose kernels cannot run",
        cuda_kernels.refuse_extensions,
    ),
)
