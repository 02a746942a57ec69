"""What we patch, why, and for which versions. A patch changes nothing for other devices."""

from torch_ocl.compat.table import application_rows, hugging_face_rows, lightning_rows, pytorch_rows, science_rows
from torch_ocl.compat.table.patch import Patch

__all__ = ["PATCHES", "Patch"]

PATCHES = (
    *pytorch_rows.ROWS,
    *hugging_face_rows.ROWS,
    *lightning_rows.ROWS,
    *application_rows.ROWS,
    *science_rows.ROWS,
)
