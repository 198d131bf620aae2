"""The machine: its threads, memory and disk, and what work costs on it."""
