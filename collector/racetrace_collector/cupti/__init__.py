"""The cupti backend: captures launches from a program on a GPU, and replays them on the executor."""
