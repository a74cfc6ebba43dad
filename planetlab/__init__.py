"""The wide-area experiment, and an emulated network to run it on."""
