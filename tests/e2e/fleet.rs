//! Shards, merging, resuming and Slurm.
