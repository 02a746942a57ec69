"""What each of two ranks runs, for test_lightning.py. Lightning starts the second."""

import os

import lightning
import torch
import transformers
from tiny_models import QUIET, regression, rows

import torch_ocl  # noqa: F401 (after the libraries, while the other tests import it before them)


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = regression(lightning).layer

    def forward(self, x):
        return {"loss": torch.nn.functional.mse_loss(self.layer(x), x)}


def assert_took_one_step_on_all_rows(layer):
    alone = Regression()
    alone(rows().dataset)["loss"].backward()
    torch.testing.assert_close(layer.weight.cpu(), alone.layer.weight - 4 * alone.layer.weight.grad)


model = regression(lightning)
trainer = lightning.Trainer(accelerator="ocl", devices=2, max_epochs=1, **QUIET)
trainer.fit(model, rows(batch_size=16))
assert model.seen == {("ocl", torch.float32)}
assert_took_one_step_on_all_rows(model.layer)
print(f"Lightning passed on {trainer.strategy.root_device}", flush=True)

os.environ["ACCELERATE_TORCH_DEVICE"] = "ocl"
model = Regression()
plain_sgd = {"optim": "sgd", "learning_rate": 4, "max_grad_norm": 0, "num_train_epochs": 1}
arguments = transformers.TrainingArguments("checkpoints", per_device_train_batch_size=16, **plain_sgd)
transformers.Trainer(model, arguments, train_dataset=[{"x": x} for x in rows().dataset]).train()
assert_took_one_step_on_all_rows(model.layer)
print(f"Trainer passed on {model.layer.weight.device}", flush=True)
