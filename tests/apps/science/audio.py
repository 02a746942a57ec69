import random

import torch
import torchaudio
from demucs.apply import apply_model
from demucs.demucs import Demucs
from demucs.hdemucs import HDemucs
from demucs.htdemucs import HTDemucs
from torchaudio import functional, transforms

RATE = 8000


def sound(device, samples=512):
    return (0.2 * torch.randn(2, samples)).to(device)


def spectrograms(device):
    wave = sound(device)
    spectrum = transforms.Spectrogram(64, power=None).to(device)(wave)
    mfcc = transforms.MFCC(RATE, 6, melkwargs={"n_fft": 64, "n_mels": 8}).to(device)
    return spectrum, transforms.InverseSpectrogram(64).to(device)(spectrum), mfcc(wave)


def resampling(device):
    return transforms.Resample(RATE, 6000).to(device)(sound(device))


def filters(device):
    wave = sound(device).requires_grad_()
    a, b = (torch.tensor(row).to(device).requires_grad_() for row in ([1.0, -0.6, 0.2], [0.3, 0.2, 0.1]))
    filtered = functional.lfilter(wave, a, b)
    return filtered, torch.autograd.grad(filtered, (wave, a, b), sound(device))


def more_filters(device):
    wave = sound(device)
    a, b = torch.tensor([[1.0, -0.6, 0.2], [0.3, 0.2, 0.1]]).to(device)
    return {
        "lowpass": functional.lowpass_biquad(wave, RATE, 1000),
        "equalizer": functional.equalizer_biquad(wave, RATE, 1000, 3),
        "filtfilt": functional.filtfilt(wave, a, b),
        "deemphasis": functional.deemphasis(functional.preemphasis(wave)),
        "overdrive": functional.overdrive(wave),
        "fftconvolve": functional.fftconvolve(wave, wave[:, :32]),
        "resample": functional.resample(wave, RATE, 6000, resampling_method="sinc_interp_kaiser"),
        "loudness": functional.loudness(sound(device, 4000), RATE),
    }


def more_features(device):
    wave = sound(device, 1024)
    power = transforms.Spectrogram(64).to(device)(wave)
    mel = transforms.MelScale(8, RATE, n_stft=33).to(device)(power)
    return {
        "inverse mel": transforms.InverseMelScale(33, 8, RATE).to(device)(mel),
        "griffin-lim": transforms.GriffinLim(64, n_iter=2, rand_init=False).to(device)(power),
        "deltas": functional.compute_deltas(mel),
        "lfcc": transforms.LFCC(RATE, 8, n_lfcc=4, speckwargs={"n_fft": 64}).to(device)(wave),
        "centroid": transforms.SpectralCentroid(RATE, 64).to(device)(wave),
        "pitch": functional.detect_pitch_frequency(wave, RATE, win_length=3),
        "pitch shift": functional.pitch_shift(wave, RATE, 12, n_fft=64),
        "mu-law": functional.mu_law_decoding(functional.mu_law_encoding(wave, 256), 256),
        "fbank": torchaudio.compliance.kaldi.fbank(wave, sample_frequency=RATE),
    }


def separate(model, device):
    random.seed(0)  # for its shifts
    return apply_model(model.eval(), sound("cpu", 1500)[None], segment=0.128, device=device).to(device)


_SMALL = {"sources": ["drums", "voice"], "channels": 8, "depth": 2, "samplerate": RATE, "segment": 0.128}


def transformer_demucs(device):
    return separate(HTDemucs(**_SMALL, nfft=128, t_layers=2, t_heads=2, dconv_comp=2), device)


def lstm_demucs(device):
    return separate(Demucs(**_SMALL, lstm_layers=1, dconv_lstm=1, dconv_attn=1, dconv_comp=2), device)


def hybrid_demucs(device):
    return separate(HDemucs(**_SMALL, nfft=64, dconv_lstm=1, dconv_attn=1, dconv_comp=2, norm_starts=1), device)


JOBS = spectrograms, resampling, filters, transformer_demucs, lstm_demucs
MORE_JOBS = more_filters, more_features, hybrid_demucs
