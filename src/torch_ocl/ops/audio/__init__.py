"""The ops of torchaudio."""
