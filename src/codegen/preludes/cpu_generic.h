/* Floats on an unknown instruction set. */
PORTABLE_FLOATS(f32, f)
PORTABLE_FLOATS(f64, )
