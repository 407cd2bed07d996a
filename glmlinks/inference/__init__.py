"""What is written once for all models. It sees a model only as a `Family` and a `Dataset`."""
