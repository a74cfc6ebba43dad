"""The published evaluations of DENSE and RTDBStream, run again."""
