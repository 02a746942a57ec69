"""From a file to decoded FFmpeg frames: finding, seeking and decoding. Nothing here knows about devices."""
