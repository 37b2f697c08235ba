//! SQL scalar functions as Arrow kernels.
