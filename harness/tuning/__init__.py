"""Testing a machine, and finding its fastest settings. Each trial has a process of its own."""
