"""YAML to frozen values. `load.load` is the way in; `model` has the values."""
