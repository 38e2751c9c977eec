"""Real applications, taken through the steps in the README."""
