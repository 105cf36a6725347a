//! Reading the matrix.
