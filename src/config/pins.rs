//! The pin file, in intel/llvm's format.
