"""What goes wrong with a video. Every message starts with the file's name."""


class VideoError(RuntimeError, ValueError):
    """The file is not a readable video, or a frame of it does not decode.

    torchcodec raises either base class for such files, so handlers written for it keep working.
    """


class TruncatedVideoError(VideoError, IndexError):
    """The frame lies in the part of the file that is missing."""


class TruncatedVideoWarning(UserWarning):
    """The file is cut short; the decoder offers the frames that are left."""


class UnsupportedStreamError(RuntimeError):
    """Raised by an interface that cannot take a stream, so that its fallback back end does."""
