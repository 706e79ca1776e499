"""Lets PyTorch programs and their CUDA extensions run on racetrace's device."""
