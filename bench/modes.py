"""The data types that are measured, under the names that --dtype takes."""

from typing import Literal, NamedTuple


class Mode(NamedTuple):
    """A data type and how it is multiplied."""

    name: str
    dtype: str
    rounding: float
    """The relative error of one rounding."""
    tolerance: float
    """The relative error that a whole result may have."""
    precision: Literal["tf32", "split"] | None = None


MODES = {
    mode.name: mode
    for mode in (
        Mode("f64", "float64", 2.0**-53, 1e-12),
        Mode("f32", "float32", 2.0**-24, 2e-5),
        Mode("split", "float32", 2.0**-24, 2e-5, "split"),
        Mode("tf32", "float32", 5e-4, 3e-3, "tf32"),
        Mode("f16", "float16", 5e-4, 3e-3),
        Mode("bf16", "bfloat16", 4e-3, 2e-2),
        Mode("f8", "float8_e4m3fn", 6e-2, 2e-2),  # its products are returned in bfloat16
        Mode("int8", "int8", 0, 0),
    )
}
