"""transformers' Trainer, Accelerate and peft."""

import accelerate
import peft
import pytest
import torch
import transformers
from apps.tiny_models import llama, losses, sentences, train
from support import relative_error

TOKENS = torch.stack([row["input_ids"] for row in sentences()[:2]])


@pytest.fixture(autouse=True)
def fresh_accelerate(monkeypatch):
    monkeypatch.delenv("ACCELERATE_TORCH_DEVICE", raising=False)
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(scope="module")
def cpus_losses(tmp_path_factory):
    return losses(train(llama(), tmp_path_factory.mktemp("cpu"), use_cpu=True))


def products_of(model):
    seen = set()
    model.lm_head.register_forward_hook(lambda _, __, y: seen.add((y.device.type, y.dtype)))
    return seen


@pytest.mark.parametrize(
    ("options", "dtype", "tolerance"),
    [({}, torch.float32, 1e-4), ({"bf16": True}, torch.bfloat16, 2**-7), ({"fp16": True}, torch.float16, 2**-10)],
    ids=["fp32", "bf16", "fp16"],
)
def test_trainer_takes_the_gpu_in_each_precision(options, dtype, tolerance, cpus_losses, on_a_gpu, tmp_path):
    seen = products_of(model := llama())
    trainer = train(model, tmp_path, **options)
    assert seen == {("ocl", dtype)} and trainer.args.n_gpu == 1
    assert losses(trainer) == pytest.approx(cpus_losses, rel=tolerance)
    assert trainer.evaluate(sentences()[:2])["eval_loss"] < cpus_losses[0]


def test_fp16_skips_the_steps_that_overflow(on_a_gpu):
    scaling = accelerate.utils.GradScalerKwargs(init_scale=2.0**40, backoff_factor=2.0**-32)
    accelerator, model = accelerate.Accelerator(mixed_precision="fp16", kwargs_handlers=[scaling]), llama()
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), fused=True))
    tokens, before = TOKENS.to(accelerator.device), model.lm_head.weight.cpu()
    for is_skipped in (True, False):
        accelerator.backward(model(tokens, labels=tokens).loss)
        optimizer.step(), optimizer.zero_grad()
        assert torch.equal(model.lm_head.weight.cpu(), before) == is_skipped
    assert tokens.is_ocl and accelerator.scaler.get_scale() == 2**8


@pytest.mark.parametrize(
    ("machine", "variable", "use_cpu", "expected"),
    [
        ("on_a_gpu", None, True, "cpu"),
        ("on_a_gpu", "cpu", False, "cpu"),
        ("on_a_cpu", None, False, "cpu"),
        ("on_a_cpu", "ocl", False, "ocl"),
        ("on_a_cpu", "ocl", True, "cpu"),
    ],
)
def test_the_device_is_the_one_asked_for(machine, variable, use_cpu, expected, cpus_losses, request, monkeypatch):
    request.getfixturevalue(machine)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # the Trainer's own choice ignores the variable
    if variable:
        monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", variable)
    seen = products_of(model := llama())
    trainer = train(model, request.getfixturevalue("tmp_path"), use_cpu=use_cpu)
    assert seen == {(expected, torch.float32)} and trainer.args.device.type == expected
    assert losses(trainer) == pytest.approx(cpus_losses, rel=1e-4)


def test_the_gpu_goes_ahead_of_cuda(on_a_gpu, monkeypatch, tmp_path):
    for name, answer in {"is_available": True, "device_count": 2, "set_device": None}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    arguments = transformers.TrainingArguments(tmp_path, per_device_train_batch_size=3)
    assert (arguments.device, arguments.train_batch_size) == (torch.device("ocl:0"), 3)
    assert peft.utils.infer_device() == "ocl"


@pytest.mark.parametrize("quantised", [False, True], ids=["lora", "qlora"])
def test_an_adapter_trains_resumes_and_merges(quantised, on_a_gpu, exact_4_bits, tmp_path):
    llama().save_pretrained(tmp_path / "base")
    four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4") if quantised else None

    def base(**options):
        return transformers.LlamaForCausalLM.from_pretrained(
            tmp_path / "base", quantization_config=four_bits, **options
        )

    def adapted():
        model = peft.prepare_model_for_kbit_training(base()) if quantised else base()
        return peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", lora_dropout=0.5))

    whole = train(adapted(), tmp_path / "whole", learning_rate=1e-2)
    resumed = train(adapted(), tmp_path / "resumed", str(tmp_path / "whole" / "checkpoint-2"), learning_rate=1e-2)
    assert whole.model.device.type == "ocl" and losses(resumed) == pytest.approx(losses(whole), rel=1e-6)

    with torch.no_grad():
        trained = whole.model.eval()(TOKENS.to("ocl")).logits
        on_cpu = base(device_map="cpu")
        untrained = on_cpu(TOKENS).logits
        on_cpu = peft.PeftModel.from_pretrained(on_cpu, tmp_path / "whole" / "checkpoint-4")
        assert relative_error(trained, on_cpu(TOKENS).logits) < 1e-4 and relative_error(trained, untrained) > 0.1
        merged = resumed.model.eval().merge_and_unload()(TOKENS.to("ocl")).logits
        assert relative_error(merged, on_cpu.merge_and_unload()(TOKENS).logits) < 1e-4


def test_accelerate_resumes_with_the_same_dropout(on_a_gpu, tmp_path):
    accelerator = accelerate.Accelerator()
    model = accelerator.prepare(torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Dropout()))
    x = torch.ones(8, 64).to("ocl")
    accelerator.save_state(tmp_path)
    first, second = model(x).cpu(), model(x).cpu()
    accelerator.load_state(tmp_path)
    assert torch.equal(model(x).cpu(), first) and not torch.equal(first, second)
