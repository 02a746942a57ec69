"""Models that are made from a config. They share their sizes, and so their kernels."""

import torch


def llama(**options):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 160, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=100, initializer_range=0.2, eos_token_id=None, **sizes | options)
    return transformers.LlamaForCausalLM(config)


def save_llama(folder):
    """With a tokenizer whose words are numbers."""
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(number): number for number in range(100)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0").save_pretrained(folder)
    llama().save_pretrained(folder)
    return str(folder)


def sentences():
    tokens = torch.randint(100, (8, 19), generator=torch.Generator().manual_seed(0))
    return [{"input_ids": row, "labels": row} for row in tokens]


def train(model, folder, resume=None, **options):
    """Four steps of transformers' Trainer, with a checkpoint after the second."""
    import transformers

    usual = {"max_steps": 4, "per_device_train_batch_size": 2, "learning_rate": 1e-3, "logging_steps": 1}
    arguments = transformers.TrainingArguments(str(folder), save_steps=2, disable_tqdm=True, **usual | options)
    trainer = transformers.Trainer(model, arguments, train_dataset=sentences())
    trainer.train(resume)
    return trainer


def losses(trainer):
    return [row["loss"] for row in trainer.state.log_history if "loss" in row]


def stable_diffusion():
    import diffusers

    torch.manual_seed(0)
    widths = {"block_out_channels": (16, 32), "layers_per_block": 1, "norm_num_groups": 4}
    blocks = {
        "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
        "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
    }
    unet = diffusers.UNet2DConditionModel(8, cross_attention_dim=16, attention_head_dim=2, **blocks, **widths)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    vae = diffusers.AutoencoderKL(**blocks, **widths)
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    pipeline = diffusers.StableDiffusionPipeline(vae, None, None, unet, scheduler, None, None, None, False)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def paint(pipeline):
    generator = torch.Generator().manual_seed(0)
    prompt, negative = torch.randn(2, 1, 5, 16, generator=generator)
    texts = {"prompt_embeds": prompt, "negative_prompt_embeds": negative}
    return pipeline(**texts, num_inference_steps=2, generator=generator, output_type="pt").images


def regression(package):
    """A LightningModule of that package, which notes where and in which dtype it computed."""

    class Regression(package.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.layer, self.seen = torch.nn.Linear(64, 64), set()

        def training_step(self, x):
            y = self.layer(x)
            self.seen.add((y.device.type, y.dtype))
            loss = torch.nn.functional.mse_loss(y, x)
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=4)

    return Regression()


def rows(batch_size=8):
    data = torch.randn(32, 64, generator=torch.Generator().manual_seed(0))
    return torch.utils.data.DataLoader(data, batch_size=batch_size)


QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
