"""What every part needs of the machine: the cache, scratch folders, interrupts, native builds and the log."""
