"""What every package builds on: fixes, units, arrays, the sphere, the codec, compiling and errors."""
