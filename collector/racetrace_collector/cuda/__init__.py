"""What CUDA's streams, events, graphs and waiting calls mean, for every backend."""
