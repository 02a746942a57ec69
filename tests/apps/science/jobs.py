"""All the jobs."""

import torch
from apps.science import audio, gaussian_processes, graphs, images

MODULES = audio, graphs, gaussian_processes, images
QUICK = [job for module in MODULES for job in module.JOBS]
SLOW = [job for module in MODULES for job in module.MORE_JOBS]


def name(job):
    return f"{job.__module__.rpartition('.')[2]}.{job.__name__}"


def run(job, device):
    torch.manual_seed(0)
    return job(device)


def save_cpu_results(file):
    torch.save({name(job): run(job, "cpu") for job in QUICK}, file)
