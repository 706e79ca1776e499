"""The nvbit backend: instruments SASS on the GPU, and decodes the log that it leaves."""
